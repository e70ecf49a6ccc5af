# go run ./deploy/release sets the variables. STAGE has the contents of an archive.
name: dibs
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The dibs project
description: |
  Share GPUs between people and coding agents
  dibs run waits for a card, runs a command, and gives the card back.
umask: 0o022
rpm:
  buildhost: localhost
contents:
  - {src: "${STAGE}/dibs", dst: /usr/bin/dibs, expand: true, file_info: {mode: 0755}}
  - {src: "${STAGE}/deploy/dibs.service", dst: /usr/lib/systemd/system/dibs.service, expand: true}
  - {src: "${STAGE}/man/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${STAGE}/completions/dibs.bash", dst: /usr/share/bash-completion/completions/dibs, expand: true}
  - {src: "${STAGE}/completions/dibs.fish", dst: /usr/share/fish/vendor_completions.d/dibs.fish, expand: true}
  - {src: "${STAGE}/completions/_dibs", dst: /usr/share/zsh/vendor-completions/_dibs, expand: true, packager: deb}
  - {src: "${STAGE}/completions/_dibs", dst: /usr/share/zsh/site-functions/_dibs, expand: true, packager: rpm}
  - {src: "${STAGE}/README.md", dst: /usr/share/doc/dibs/README.md, expand: true}
  - {src: "${STAGE}/docs", dst: /usr/share/doc/dibs/docs, type: tree, expand: true}
  - {src: "${STAGE}/deploy", dst: /usr/share/doc/dibs/deploy, type: tree, expand: true}
  # With no file in it: one of ours would clash with a config.toml.
  - {dst: /etc/dibs, type: dir, file_info: {mode: 0755}}
scripts:
  postinstall: installed.sh
  preremove: removing.sh
  postremove: removed.sh
