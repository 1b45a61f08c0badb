# The hosts behind each preset.
alpine: [dl-cdn.alpinelinux.org]
bitbucket: [bitbucket.org, api.bitbucket.org]
conda: [conda.anaconda.org, repo.anaconda.com]
crates: [crates.io, index.crates.io, static.crates.io, static.rust-lang.org]
debian: [deb.debian.org, security.debian.org]
github:
  - github.com
  - api.github.com
  - codeload.github.com
  - raw.githubusercontent.com
  - objects.githubusercontent.com
  - release-assets.githubusercontent.com
gitlab: [gitlab.com]
go: [proxy.golang.org, sum.golang.org]
huggingface: [huggingface.co, "*.huggingface.co", "*.hf.co"]
maven: [repo.maven.apache.org, repo1.maven.org, plugins.gradle.org, plugins-artifacts.gradle.org, services.gradle.org]
npm: [registry.npmjs.org, registry.yarnpkg.com]
nuget: [api.nuget.org, globalcdn.nuget.org]
pypi: [pypi.org, files.pythonhosted.org]
rubygems: [rubygems.org, index.rubygems.org]
ubuntu: [archive.ubuntu.com, "*.archive.ubuntu.com", security.ubuntu.com, ports.ubuntu.com]
