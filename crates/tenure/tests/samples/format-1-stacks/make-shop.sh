# shellcheck shell=sh
# Makes the project that the sample was written for. /srv must be a new tmpfs: a place is known by its path and its inode,
# and the first two folders there always get the same inodes. The commit is always the same too.
set -e
mkdir /srv/shop /srv/fix
cd /srv/shop
cat >tenure.toml <<'END'
scope = "worktree"

[services.migrate]
oneshot = true
command = "echo migrated"
sources = "schema"

[services.api]
command = ["shop-server"]
sources = "code"
health = "tcp"
needs = "migrate"

[services.web]
command = ["shop-server"]
reloads = true
needs = "api"

[services.docs]
command = ["shop-server"]
END
echo one >schema
echo one >code
git init -q -b main
git add -A
GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000' git -c user.name=a -c user.email=a@example.test commit -qm shop
git worktree add -q ../fix
