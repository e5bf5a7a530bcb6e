#!/bin/sh
set -e

# The folders are not in the package, so that removing it leaves them, and an upgrade keeps their owner.
if getent passwd postgres >/dev/null; then
	for folder in /etc/satchel /var/lib/satchel; do
		[ -e $folder ] || install -d -m 700 -o postgres -g "$(id -g postgres)" $folder
	done
	[ -e /etc/satchel/satchel.toml ] ||
		echo "satchel: next, run: sudo satchel init -c /etc/satchel/satchel.toml"
else
	echo "satchel: the service runs as the user postgres, and there is none; see /usr/share/doc/satchel/docs/install.md"
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart satchel.service || true
fi
