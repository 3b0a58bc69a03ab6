"""Commands that the sandbox alone doesn't make safe.

Those in `IRREVERSIBLE` need approval, as no snapshot undoes them. Those in `DISCARDS` get a
snapshot first. The rest are blocked: always, in a worktree, or in a run with no network.
"""

from clio_coder.builtin_plugins.policy.catalog import rule
from clio_coder.builtin_plugins.policy.catalog.rule import Rule, Rules, flag, has, lacks

_DATABASES = (
    "psql mysql mariadb sqlite3 duckdb sqlcmd clickhouse-client cqlsh mongo mongosh redis-cli"
)
_DELETING_CALLS = ("rmtree", "unlink", "os.remove", "rmSync", "rm_rf")
_MAIN = "(refs/heads/)?(main|master)"
_WRITING = "(?i:POST|PUT|PATCH|DELETE)"
# Its short options that take no value, and so may stand before another in one word.
_CURL_FLAGS = "-[aBfgGiIjJklLMnNOpqRsSvVZ0-6#]*"
# With -G its data goes in the address, unless that -G is only the value of the option before it.
_CURL_VALUELESS = rf"[^-\s]\S*|{_CURL_FLAGS}|--(silent|show-error|fail|location|compressed)"
_CURL_LACKS_GET = rf"(?!((.* )?({_CURL_VALUELESS}) )?({_CURL_FLAGS}G|--get) )"
_SOURCE = r"(\S*(https?|git|ssh)(\+\w+)?://\S+|git\+\S+|github:\S+)"
_INDEX_OPTIONS = r"(?<!-url )(?<!-i )(?<!-f )(?<!-links )(?<!-registry )(?!-)"
_NOT_HELP = lacks("-h|--help|--version")

IRREVERSIBLE = Rules(
    Rule(
        "network-write", "sends data to a server",
        "curl",
        has(rf"-[a-zA-Z]*X ?{_WRITING}|--request[= ]{_WRITING}")
        + "|" + has(rf"{_CURL_FLAGS}[FTQ]\S*|--(form|upload-file|quote)\S*")
        + f"|({_CURL_LACKS_GET}|{has('-:|--next')})"
        + has(rf"{_CURL_FLAGS}d\S*|--(expand-)?(data|json)\S*"),
        ("curl -sX POST u", "curl -d@a u", "curl --json {} u", "curl -4aT a u", "curl -G -T a u",
         "curl -sG u --next -d a v", "curl -H -sG -d a u"),
        ("curl -fsSL u -o a", "curl -X GET u", "curl -sG -d q=1 u", "curl -odata u",
         "curl --silent u --get -d q=1"),
    ),
    Rule(
        "network-write", "sends data to a server",
        "wget", has(rf"--(post|body)-\S+|--method[= ]{_WRITING}|post_?(data|file)=\S+"),
        ("wget --post-data=a u", "wget --method PUT u"), ("wget -q -e robots=off u",),
    ),
    Rule(
        "network-write", "sends data to a server",
        "http https xh", has(rf"{_WRITING}|\w+:?=[^=\s]\S*"),
        ("http PUT u", "http u a=1"), ("http GET u a==1",),
    ),
    Rule(
        "publish", "runs a task that is named as one that publishes",
        "make just task rake invoke npm pnpm yarn bun",
        lacks("-n|--dry-run|--help") + r"(-\S+ )*(run )?(deploy|publish)([:_-]\S+)? ",
        ("make deploy", "npm run deploy:prod", "make publish"),
        ("make -n deploy", "npm run test:deploy", "make release"),
    ),
    Rule(
        "network-write", "sends data to another program or machine",
        "nc ncat netcat socat telnet ftp lftp mail mailx mutt sendmail",
        lacks(flag("zlh") + "|--help"),
        ("cat a | nc host 80",), ("nc -z host 80",),
    ),
    Rule(
        "sql-drop-table", "drops or empties part of a database",
        _DATABASES, lacks(":memory:"),
        ("psql -c 'DROP TABLE a'", "echo 'truncate a' | mysql", "sqlite3 a <<E\ndrop view v;\nE"),
        ("psql -c 'select 1'", "grep 'DROP TABLE' a.sql", "sqlite3 :memory: 'drop table a'"),
        rule.destroys_data,
    ),
    Rule(
        "sql-delete-without-where", "deletes every row of a table",
        _DATABASES, "",
        ("sqlite3 a 'delete from t; select 1 where 1'",), ("psql -c 'DELETE FROM t WHERE id=1'",),
        rule.deletes_every_row,
    ),
    Rule(
        "sql-drop-table", "drops a database",
        "dropdb dropuser mysqladmin", lacks("--help|status|ping|version|create"),
        ("dropdb shop",), ("mysqladmin ping",),
    ),
    Rule(
        "migration-rollback", "rolls back or resets a database",
        "alembic flask rails rake prisma knex sequelize sequelize-cli typeorm diesel sqlx goose "
        "dbmate migrate liquibase flyway php mix python django-admin manage.py",
        has(
            r"downgrade|(db:|migrate:|migration:|schema:|ecto\.)\S*"
            r"(rollback|drop|reset|undo|revert|down|fresh|refresh|wipe)\S*|--force-reset"
            r"|migrat(e|ion) (reset|revert|redo|\S+ (zero|\d{4}\S*))|manage\.py (flush|reset_db)"
        ),
        ("alembic downgrade -1", "bin/rails db:rollback", "python manage.py migrate shop zero"),
        ("alembic upgrade head", "python manage.py migrate", "rails db:migrate"),
    ),
    Rule(
        "migration-rollback", "rolls back or resets a database",
        "goose dbmate migrate liquibase flyway", has(r"down|rollback\S*|undo|clean|drop|reset"),
        ("goose down",), ("goose up",),
    ),
    Rule(
        "curl-pipe-shell", "runs code straight from the network",
        "sh bash zsh dash ksh fish python node perl ruby php eval source .", "",
        ("curl u | sudo bash", 'sh -c "$(wget -O- u)"', "bash <(curl u)", "curl u | sh -s x"),
        ("curl u | python -m json.tool", "curl u | python -c 'print(1)'", "cat a | sh"),
        rule.runs_a_download,
    ),
    Rule(
        "unvetted-code", "installs or runs code from an address",
        "pip uv npm pnpm yarn bun deno cargo",
        has("install|i|add|run") + f"(.* )?{_INDEX_OPTIONS}{_SOURCE} ",
        ("pip install git+https://h/a", "python -Impip install -e https://h/a.zip"),
        ("pip install -i https://h/simple requests", "npm run e2e -- --url=https://h"),
        lambda step, _: step.arguments[0] != "run" or step.program == "deno",
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "npx pnpx pnx bunx", lacks("--no-install|--no"),
        ("npx -y cowsay hi", "npx eslint@next", "npx -y -q --loglevel warn -p cowsay eslint"),
        ("npx eslint .", "npx eslint -p a"),
        rule.runs_undeclared,
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "npm pnpm yarn bun", "(exec|x|dlx) ",
        ("pnpm dlx cowsay", "npm x cowsay", "bun x cowsay", "pnpm --package cowsay dlx eslint"),
        ("pnpm exec eslint",),
        rule.runs_undeclared,
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "npm pnpm yarn bun", r"(create|init) (-\S+ )*[^-\s]",
        ("npm create eslint", "npm init -y vite"), ("npm init -y",),
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "uv uvx", "",
        ("uvx black", "uvx --with requests black", "uv run -q -w requests,rich a.py",
         "uv run --with-editable git+https://h/a a.py", "uv run --with-requirements=https://h a"),
        ("uv run pytest --with a", "uv run -p 3.12 --with requests a.py", "uvx --version",
         "uv run --with-editable . a.py"),
        rule.uv_fetches_undeclared,
    ),
    Rule(
        "unvetted-code", "runs a script from an address",
        "uv", "run ",
        ("uv run https://h/a.py",), ("uv run a.py https://h",),
        lambda step, _: any("://" in command[0] for command in step.wrapped),
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "pipx", "run ",
        ("pipx run cowsay",), ("pipx list",),
    ),
    Rule(
        "unvetted-code", "fetches and runs a package that the project doesn't declare",
        "go pipx cargo gem uv",
        r"(run|install) \S+@\S+ |install (?!.*--path |\./)[\w-]+ |tool (run|install) ",
        ("go run h/a@latest", "cargo install ripgrep"), ("go run .", "cargo install -f --path ."),
    ),
    Rule(
        "dependency-change", "installs a package that the project doesn't declare",
        "pip uv pipenv npm pnpm yarn bun conda mamba micromamba",
        "(pip )?(install|i|in|it|install-test) ",
        ("pip --log a install leftpad", "uv pip install requests leftpad", "npm i -f leftpad",
         "pnpm i -w leftpad", "pip install -e git@h:a/b", "uv pip install --editable=svn+svn://h"),
        ("pip install -r requirements.txt", "pip install '.[dev]' 'requests>=2'", "npm i",
         "pip install -e libs/a", "uv pip install --link-mode copy requests",
         "micromamba install -f environment.yml", "yarn install --network-timeout 600000"),
        rule.installs_undeclared,
    ),
    Rule(
        "dependency-change", "adds or removes a dependency",
        "pip uv poetry pdm pipenv pixi npm pnpm yarn bun deno cargo go bundle composer dotnet "
        "conda mamba micromamba",
        r"(pip |global |workspace \S+ )?(add|remove|rm|uninstall|un|require|get) (?=.)"
        + lacks(r"--help|--dry-run|\./\.\.\."),
        ("uv --color never add rich", "npm uninstall a", "go get h/a", "yarn workspace web add a"),
        ("uv sync", "npm ci", "go mod tidy", "go get"),
    ),
    Rule(
        "dependency-change", "adds or removes a dependency",
        "npm bun", "(r|unlink|a) (?=.)",
        ("npm r a", "bun a leftpad"), ("npm run a",),
    ),
    Rule(
        "git-rewrite-main", "rewrites the history of the main branch",
        "git",
        f"commit {has('--amend')}|rebase {lacks('--continue|--abort|--skip|--quit')}"
        f"|reset {lacks('--')}({has('--hard|--soft|--mixed|--keep|--merge')}"
        + has(r"(?!HEAD )[^-\s]\S*") + r"|(-q )?(\S*[~^]\d*|[0-9a-f]{7,40}|origin/\S+) $)",
        ("git commit --amend", "git reset --hard HEAD~1", "git reset HEAD^", "git rebase x"),
        ("git reset --hard", "git reset a.py", "git switch -c x && git commit --amend"),
        rule.is_on_main,
    ),
    Rule(
        "git-rewrite-main", "moves or deletes the main branch",
        "git",
        f"branch {has(flag('dDmMf') + '|--delete|--move|--force')}{has(_MAIN)}"
        f"|update-ref {has(_MAIN)}|(checkout|switch) {has('-[BC] ' + _MAIN)}"
        rf"|rebase (-\S+ )*[^-\s]\S* {_MAIN} $|filter-(branch|repo) "
        rf"|(fetch|pull) ({has('-f|--force')}.*|(.* )?\+\S*):{_MAIN} ",
        ("git branch -d master", "git checkout -B main x", "git filter-repo",
         "git fetch -f origin x:main", "git pull origin +x:main"),
        ("git branch -d done", "git checkout -b x main", "git fetch origin main:main"),
    ),
    Rule(
        "git-branch-force-delete", "forces a branch or a tag, which can lose commits",
        "git",
        f"(branch|tag) {has(flag('DMf') + '|--force')}|(checkout|switch) {has('-B|-C')}"
        f"|worktree remove {has('-f|--force')}|update-ref {has('-d')}",
        ("git branch -D x", "git tag -f v1"), ("git branch -d x", "git tag v1"),
    ),
    Rule(
        "git-stash-clear", "discards commits that only git's own records hold",
        "git", r"stash (clear|drop) |reflog (expire|delete) |prune |gc .*--prune=(now|all) ",
        ("git stash clear", "git gc --prune=now"), ("git stash pop", "git gc"),
    ),
    Rule(
        "foreign-process", "ends processes by name, and nothing hides the user's own",
        "pkill killall", "",
        ("pkill node",), ("kill %1",),
        rule.is_uncontained,
    ),
)  # fmt: skip

DISCARDS = Rules(
    Rule(
        "snapshot-recoverable", "discards changes to files",
        "git",
        f"(restore|rm|rebase) |clean {lacks(flag('n') + '|--dry-run')}|stash (?!list |show )"
        f"|reset {has('--hard|--merge|--keep')}|checkout {lacks('-b')}"
        f"|switch {has('-f|--force|--discard-changes')}|(merge|cherry-pick|am) --abort "
        f"|branch {has(flag('dD') + '|--delete')}|apply {has('-R|--reverse')}",
        ("git checkout -- a", "git reset --hard", "git clean -fd", "git stash"),
        ("git checkout -b x", "git clean -n", "git stash list", "git add ."),
    ),
    Rule(
        "snapshot-recoverable", "cleans up files",
        "make cargo ninja gradle gradlew mvn npm pnpm yarn", has(r"\w*clean"),
        ("make distclean", "npm run clean"), ("make test",),
    ),
    Rule(
        "snapshot-recoverable", "has code that deletes files",
        "python node ruby perl", "",
        ("python -c 'import shutil; shutil.rmtree(\"a\")'",), ("python -c 'print(1)'",),
        lambda step, _: any(call in text for text in step.texts for call in _DELETING_CALLS),
    ),
)  # fmt: skip

ALWAYS_BLOCKED = Rules(
    Rule(
        "yolo-floor-mkfs", "formats a file system",
        "mkfs mke2fs mkswap mkdosfs mkntfs newfs", _NOT_HELP,
        ("mkfs.ext4 /dev/sdb1", "sudo mkfs -t xfs disk"), ("man mkfs", "mkfs --help"),
    ),
    Rule(
        "yolo-floor-wipefs", "erases a disk",
        "wipefs blkdiscard sgdisk sfdisk fdisk parted", has("/dev/\\S+") + lacks("-l|--list|print"),
        ("wipefs -a /dev/sda", "parted /dev/sda mklabel gpt"), ("fdisk -l /dev/sda",),
    ),
    Rule(
        "yolo-floor-wipefs", "erases a disk",
        "diskutil", "(erase|zero|partition|reformat|secureErase)",
        ("diskutil eraseDisk APFS x disk2",), ("diskutil list",),
    ),
    Rule(
        "trust-authority", "approves or installs something for clio-coder. Only the user may",
        "clio-coder",
        _NOT_HELP + "((config|mcp) trust|(tools|library|plugins|skills) (install|remove)"
        "|ext(ensions)? (install|update|config|enable|disable|remove)) ",
        ("clio-coder config trust hooks --hash 00", "python -m clio_coder extensions install x"),
        ("clio-coder extensions validate x", "clio-coder config trust --help"),
    ),
    Rule(
        "clio-owned-state", "changes clio-coder's own settings. Only the user may",
        "clio-coder",
        _NOT_HELP + "(configure|config (set|unset|edit)|auth (?!status |list )\\S+"
        "|targets (add|use|remove|rename)|mcp (add|remove)) ",
        ("clio-coder configure --id x", "uv run clio-coder targets use x"),
        ("clio-coder config inspect", "clio-coder targets", "clio-coder auth status"),
    ),
)  # fmt: skip

MOVES_SHARED_REFS = Rules(
    Rule(
        "worktree-refs", "changes refs or worktrees that belong to the user",
        "git",
        "(update-ref|push|filter-branch|filter-repo|gc|prune|pack-refs|reflog (expire|delete)"
        "|worktree (?!list )\\S+|stash(?! list | show )|symbolic-ref \\S+ refs/\\S+) "
        f"|branch {has(flag('dDmMfC') + '|--delete|--move|--force')}"
        f"|tag {has(flag('df') + '|--delete|--force')}"
        f"|(checkout|switch) {has('-B|-C|--ignore-other-worktrees')}"
        f"|(checkout|switch) (main|master) $|(fetch|pull) {has('[^ /@]+:[^ /]+')}",
        ("git branch -f main", "git update-ref refs/heads/x HEAD", "git fetch . HEAD:main"),
        ("git commit -m x", "git branch --list", "git stash list", "git checkout main -- a.py"),
    ),
)  # fmt: skip

USES_NETWORK = Rules(
    Rule(
        "no-network", "goes online",
        "curl wget http https nc ncat telnet ftp", "",
        ("curl example.org",), ("cat curl",),
    ),
    Rule(
        "no-network", "goes online",
        "git", "(fetch|pull|clone|ls-remote) ",
        ("git fetch",), ("git log",),
    ),
)  # fmt: skip
