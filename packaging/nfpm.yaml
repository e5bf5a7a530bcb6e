# Read by packaging/dist, which sets the variables and stages the files with `make install`.
name: satchel
version: ${VERSION}
arch: ${GOARCH}
section: database
maintainer: ${MAINTAINER}
description: |-
  PostgreSQL replication between sites, with cluster-wide locks
  Each table is written in one database and read in any. A site that is offline
  slows nobody and catches up by itself. Applications take locks in plain SQL.
contents:
  - { src: dist/stage/usr/bin/satchel, dst: /usr/bin/satchel }
  - { src: dist/stage/usr/lib/systemd/system/satchel.service, dst: /usr/lib/systemd/system/satchel.service }
  - { src: dist/stage/usr/share/doc/satchel, dst: /usr/share/doc/satchel, type: tree }
  - { src: dist/stage/usr/share/man/man1/satchel.1.gz, dst: /usr/share/man/man1/satchel.1.gz }
  - { src: dist/stage/usr/share/bash-completion/completions/satchel, dst: /usr/share/bash-completion/completions/satchel }
  - { src: dist/stage/usr/share/fish/vendor_completions.d/satchel.fish, dst: /usr/share/fish/vendor_completions.d/satchel.fish }
  - { src: dist/stage/usr/share/zsh/site-functions/_satchel, dst: /usr/share/zsh/site-functions/_satchel, packager: rpm }
  - { src: dist/stage/usr/share/zsh/site-functions/_satchel, dst: /usr/share/zsh/vendor-completions/_satchel, packager: deb }
  - { src: dist/THIRD-PARTY-NOTICES, dst: /usr/share/doc/satchel/THIRD-PARTY-NOTICES }
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
overrides:
  deb:
    depends: [postgresql-common] # for the user postgres; it brings no server
rpm:
  buildhost: localhost
