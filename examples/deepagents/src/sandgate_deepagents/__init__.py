"""A deepagents sandbox backend on Sandgate's session API."""

import ssl
import uuid
from collections.abc import Mapping
from contextlib import closing
from typing import Self, cast
from urllib.parse import quote

import httpx
from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileOperationError,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox

__all__ = ["SandgateError", "SandgateSandbox"]

# On top of a command's own limit: the gateway may first wait two minutes for a sandbox.
_PATIENCE = 150
# Runtimes differ in the status that they give these, but not in the words.
_FILE_ERRORS: dict[str, FileOperationError] = {
    "file not found": "file_not_found",
    "is a directory": "is_directory",
    "not a directory": "invalid_path",
    "permission denied": "permission_denied",
    "read-only file system": "permission_denied",
}


class SandgateError(Exception):
    """The gateway could not be reached, or refused for a reason that a model cannot mend."""


class SandgateSandbox(BaseSandbox):
    """One session's sandbox. The gateway makes it at the first request that its policies allow.

    Args:
        url: The gateway.
        token: An API key or a JWT.
        session_id: The same id and credential find the same sandbox. By default, a new one.
        scope: Whom the session is for, such as `{"user": "alice"}`.
        ttl: Seconds that the sandbox lives unused. By default, the tenant's setting.
        timeout: Seconds for a command that gives no limit of its own.
        verify: The authorities to trust for an `https` gateway.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        session_id: str | None = None,
        scope: Mapping[str, str] | None = None,
        ttl: int | None = None,
        timeout: int = 300,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        self._id = session_id or uuid.uuid4().hex
        self._timeout = timeout
        headers = {"Authorization": f"Bearer {token.strip()}", "X-Session-ID": self._id}
        headers |= {f"X-Scope-{key}": value for key, value in (scope or {}).items()}
        if ttl is not None:
            headers["X-Session-TTL"] = str(ttl)
        self._http = httpx.Client(
            base_url=url,
            headers=httpx.Headers(headers, encoding="utf-8"),
            timeout=timeout + _PATIENCE,
            verify=verify,
        )

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs `sh -c command`, once. A denial is exit code 126, with its reason as the output."""
        seconds = self._timeout if timeout is None else timeout
        # To deepagents, zero means no limit.
        request = self._http.build_request(
            "POST",
            "/execute",
            json={"command": command},
            headers={"X-Sandbox-Timeout": str(seconds)} if seconds else None,
            timeout=seconds + _PATIENCE if seconds else None,
        )
        response = self._send(request)
        if response.is_error:
            return ExecuteResponse(output=_reason(response), exit_code=125)
        result = response.json()
        return ExecuteResponse(output=result["stdout"] + result["stderr"], exit_code=result["exit_code"])

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def terminate(self) -> None:
        """Ends the sandbox, if there is one. A later request gets a new, empty one."""
        response = self._send(self._http.build_request("DELETE", f"/v1/sessions/{_segment(self._id)}"))
        if response.is_error:
            raise SandgateError(_reason(response))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._http):
            self.terminate()

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/") or "\r" in path or "\n" in path:
            return FileUploadResponse(path=path, error="invalid_path")
        # httpx would write a quote in the name as %22, which runtimes do not decode.
        name = path.replace("\\", "\\\\").replace('"', '\\"')
        boundary = uuid.uuid4().hex
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
        request = self._http.build_request(
            "POST",
            "/upload",
            content=head.encode() + content + f"\r\n--{boundary}--\r\n".encode(),
            headers={"Content-Type": f"multipart/form-data; boundary={boundary}"},
        )
        return FileUploadResponse(path=path, error=_file_error(self._send(request), path))

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path=path, error="invalid_path")
        response = self._send(self._http.build_request("GET", f"/download/{_segment(path)}"))
        content = response.content if response.is_success else None
        return FileDownloadResponse(path=path, content=content, error=_file_error(response, path))

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.TransportError as error:
            raise SandgateError(f"No answer from the gateway: {error}") from error
        if response.status_code == httpx.codes.UNAUTHORIZED:
            raise SandgateError(_reason(response))
        return response


def _segment(text: str) -> str:
    # Dots too, or httpx would resolve a session called "..".
    return quote(text, safe="").replace(".", "%2E")


def _reason(response: httpx.Response) -> str:
    if not response.headers.get("Content-Type", "").startswith("application/json"):
        return f"HTTP {response.status_code} {response.reason_phrase}"
    body = response.json()
    return str(body.get("detail") or body.get("message"))


def _file_error(response: httpx.Response, path: str) -> FileOperationError | None:
    if response.is_success:
        return None
    reason = _reason(response)
    words = reason.replace(path, "").lower()
    known = (code for phrase, code in _FILE_ERRORS.items() if phrase in words)
    # deepagents shows any other text to the model, which needs a denial's reason to act on it.
    return next(known, cast(FileOperationError, reason))
