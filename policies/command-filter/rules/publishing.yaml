everyRule:
  elsewhere: true
  unknownArguments: allow
  unlessFlags: [--dry-run]
  message: This publishes a package or a release.
  advice: Build and check it here, and give the user the command that publishes it.

rules:
  - name: publish
    program: [
      npm, pnpm, yarn, bun, deno, jsr, lerna, changeset, vsce, ovsx, cargo, uv, poetry, pdm, hatch, flit, rye, maturin,
      dart, flutter, sbt, twine, anaconda, cabal, stack, luarocks, conan,
    ]
    subcommand: [publish, npm publish, pub publish, workspaces publish, "workspace * publish", upload]
    examples:
      deny: [npm publish, pnpm -r publish, cargo publish, python -m twine upload dist/a.whl, uv publish]
      allow: [npm publish --dry-run, npm pack, twine check dist/a.whl, 'npm run "$script"', cargo publish --help]

  - name: publish
    program: [gem, nuget, dotnet, helm, pod, mix, goreleaser, gh, glab, python]
    subcommand: [
      push, nuget push, cm-push, trunk push, hex.publish, release create, release upload, "setup.py upload",
      "setup.py * upload", "setup.py * * upload",
    ]
    examples:
      deny: [gem push a.gem, dotnet nuget push a.nupkg, gh release create v1, python setup.py sdist upload]
      allow: [gem build a.gemspec, dotnet publish, gh release list]

  - name: publish
    program: [goreleaser, semantic-release, release-it, np]
    unlessFlags: [--dry-run, --snapshot, --preview, --noop, --version]
    examples:
      deny: [goreleaser release, npx semantic-release]
      allow: [goreleaser release --snapshot, goreleaser check, npx semantic-release --dry-run]

  - name: publish
    program: [mvn, mvnw, gradle, gradlew]
    arguments: [
      deploy, "deploy:*", "release:perform", publish, "*:publish", "*publish*Repository", publishPlugins,
      publishToSonatype, publishToMavenCentral,
    ]
    examples:
      deny: [mvn clean deploy, ./gradlew build publish]
      allow: [mvn install, ./gradlew publishToMavenLocal]

  - name: publish-image
    program: [docker, podman, nerdctl, buildah, docker-compose, crane, oras]
    subcommand: [push, image push, manifest push, compose push]
    message: &image This publishes a container image.
    examples:
      deny: [docker push acme/app, docker image push acme/app, docker compose push]
      allow: [docker pull acme/app, docker run acme/app push]

  - name: publish-image
    program: [docker, podman]
    subcommand: [build, buildx build, buildx bake, compose build]
    flags: --push
    flagValues: {--output: ["*type=registry*", "*push=true*"]}
    message: *image
    examples:
      deny: [docker buildx build --push -t acme/app .]
      allow: [docker build -t acme/app .]

  - name: unpublish
    program: [npm, pnpm, yarn, cargo, gem, nuget, dotnet, mix, pod]
    subcommand: [
      unpublish, deprecate, yank, dist-tag add, dist-tag rm, owner add, owner rm, owner remove, access set,
      access grant, access revoke, nuget delete, hex.retire, trunk delete,
    ]
    message: This withdraws a published package, or changes its tags or owners.
    advice: That is not allowed from here, so give the user the command to run.
    examples:
      deny: [npm unpublish app@1.0.0, cargo yank --version 1.0.0, gem yank app -v 1.0.0]
      allow: [npm dist-tag ls, npm view app]

exceptions:
  - {rule: publish, program: goreleaser, subcommand: [build, check, healthcheck, init]}
