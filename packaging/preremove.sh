#!/bin/sh
set -e

# dpkg says "remove" and rpm "0", unless this is an upgrade.
case $1 in remove | 0) ;; *) exit 0 ;; esac

if [ -d /run/systemd/system ]; then
	systemctl disable --now satchel.service || true
fi

if [ -e /etc/satchel/satchel.toml ]; then
	cat <<'END'
satchel: /etc/satchel, /var/lib/satchel and the databases are left as they are.
satchel: Unless `satchel remove` has been run, replicas stay read-only, and each primary's
satchel: replication slot keeps WAL until the disk is full.
END
else
	rmdir /etc/satchel /var/lib/satchel 2>/dev/null || true
fi
