"""A stand-in for the HTTP server in a sandbox, with the quirks of the two real kinds.

A `shell` runtime runs `sh -c`, and takes paths as they come. An `argv` runtime splits the command into words, and
re-roots and confines paths. Both decode a URL's path twice, and take the last of several commands or files.
"""

import json
import posixpath
import shlex
from collections.abc import Mapping
from io import BytesIO, TextIOWrapper
from pathlib import PurePosixPath
from urllib.parse import unquote

import python_multipart
from aiohttp import web
from python_multipart.multipart import File

from support.pod import Pod

PORT = 8888


class FileError(Exception):
    """A status and a message."""


async def handle(pod: Pod, method: str, target: str, headers: Mapping[str, str], body: bytes) -> web.Response | None:
    """The answer of one of the five endpoints, or None for any other request."""
    route, slash, rest = unquote(target.partition("?")[0])[1:].partition("/")
    try:
        match method, route, slash:
            case "POST", "execute", "":
                return await _execute(pod, body)
            case "POST", "upload", "":
                return await _upload(pod, headers.get("Content-Type", ""), body)
            case "GET", "download", "/":
                return await _download(pod, unquote(rest))
            case "GET", "list", "/":
                return await _list(pod, unquote(rest))
            case "GET", "exists", "/":
                return await _exists(pod, unquote(rest))
            case ("GET", "download" | "list" | "exists", "") | ("POST", "execute" | "upload", "/"):
                return web.Response(status=307, headers={"Location": f"/{route}{'' if slash else '/'}"})
    except FileError as error:
        status, message = error.args
        return web.json_response({"message": message}, status=status)
    return None


async def _execute(pod: Pod, body: bytes) -> web.Response:
    try:
        command = json.loads(body)["command"]
    except (ValueError, KeyError, TypeError):
        return web.json_response({"detail": "the body has no command"}, status=422)
    try:
        done = await pod.run(*(shlex.split(command) if pod.runtime == "argv" else ["sh", "-c", command]))
        result = {"stdout": _text(done.stdout), "stderr": _text(done.stderr), "exit_code": done.returncode}
    except (OSError, ValueError) as error:
        result = {"stdout": "", "stderr": f"Failed to execute command: {error}", "exit_code": 1}
    return web.json_response(result)


def _text(output: bytes) -> str:
    """The real runtimes read output in text mode, which turns CRLF into LF."""
    return TextIOWrapper(BytesIO(output), "utf-8").read()


async def _upload(pod: Pod, content_type: str, body: bytes) -> web.Response:
    parts: list[File] = []
    python_multipart.parse_form({"Content-Type": content_type.encode()}, BytesIO(body), None, parts.append)
    file = next((part for part in reversed(parts) if part.field_name == b"file"), None)
    if not file or not file.file_name:
        return web.json_response({"detail": "the body has no file"}, status=422)
    path = await _resolve(pod, file.file_name.decode())
    file.file_object.seek(0)
    script = 'mkdir -p -- "$1" && cat > "$2"'
    done = await pod.run("sh", "-c", script, "sh", posixpath.dirname(path), path, stdin=file.file_object.read())
    if done.returncode:
        raise FileError(500, f"File upload failed: {done.stderr.decode()}")
    return web.json_response({"message": f"Uploaded {file.file_name.decode()}"})


async def _download(pod: Pod, name: str) -> web.Response:
    done = await pod.run("sh", "-c", 'test -f "$1" && cat "$1"', "sh", await _resolve(pod, name))
    if done.returncode:
        raise FileError(404, "File not found")
    return web.Response(body=done.stdout, content_type="application/octet-stream")


async def _list(pod: Pod, name: str) -> web.Response:
    folder = f"{await _resolve(pod, name)}/"
    done = await pod.run("find", folder, "-mindepth", "1", "-maxdepth", "1", "-printf", r"%Y %s %T@ %f\0")
    if done.returncode:
        raise FileError(404, "Path is not a directory")
    rows = (row.split(" ", 3) for row in done.stdout.decode().split("\0")[:-1])
    return web.json_response(
        [
            {"name": entry, "size": int(size), "type": "directory" if kind == "d" else "file", "mod_time": float(time)}
            for kind, size, time, entry in rows
        ]
    )


async def _exists(pod: Pod, name: str) -> web.Response:
    done = await pod.run("test", "-e", await _resolve(pod, name))
    return web.json_response({"path": name, "exists": done.returncode == 0})


async def _resolve(pod: Pod, name: str) -> str:
    if pod.runtime == "shell":
        return posixpath.join(pod.workspace, name)
    done = await pod.run("realpath", "-zm", f"{pod.workspace}/{name}")
    path = done.stdout.decode().removesuffix("\0")
    if not PurePosixPath(path).is_relative_to(pod.workspace):
        raise FileError(403, "Access denied")
    return path
