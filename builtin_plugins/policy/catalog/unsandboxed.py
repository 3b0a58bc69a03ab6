"""Commands that only work outside the sandbox, such as `git push`.

Patterns match a step's words, joined by spaces; `␣` stands for a space within one word. A rule ends
with examples that it must match, and then ones that it must not.
"""

from clio_coder.builtin_plugins.policy.catalog import rule
from clio_coder.builtin_plugins.policy.catalog.rule import Rule, Rules, flag, has, lacks

_NOT_HELP = r"(?!(--version|-V|version|help) $)" + lacks("--help")
_CONFIG_READS = "--get\\S*|-l|--list|get|list"
_CONFIG_WRITES = rf"(?:(?:-\S+ )*[^-\s]\S* \S|{has('--unset(-all)?|-e|--edit|--remove-section')})"
_LISTED_OPTIONS = {
    "git": "-u --set-upstream --tags --follow-tags -f --force --force-with-lease -d --delete -q",
    "gh": "-t --title -b --body -B --base -H --head -d --draft -f --fill -R --repo --json --state "
    "-L --limit --label --comments --log --log-failed --squash --merge --rebase --notes",
    "glab": "-t --title -d --description --draft --fill -y --yes",
    "npm": "--access --tag",
    "pnpm": "--access --tag",
    "cargo": "-p --package",
    "twine": "-r --repository --skip-existing",
    "sbatch": "-p --partition -t --time -N --nodes -n --ntasks -J --job-name -A --account --mem",
    "squeue": "-u --user --me -j --jobs -p --partition",
    "sacct": "-j --jobs -u --user -o --format",
    "sinfo": "-p --partition",
    "scancel": "",
    "qsub": "-q -N -l",
    "qstat": "-u -f",
    "qdel": "",
    "kubectl": "-n --namespace -A --all-namespaces --context",
    "aws": "--region --profile --output",
    "gcloud": "--project --region --zone",
}
LISTED_OPTIONS = {program: options.split() for program, options in _LISTED_OPTIONS.items()}
"""With `safety.sandbox: required`, the only programs and options that may be approved."""

_WORD = r"[\w#][\w.,:%=/#+␣-]*"
_GH_OPTIONS = (
    "--json|--state|-L|--limit|--comments|-c|--log|--log-failed|--label|--branch|--name-only"
)
QUERIES = {
    **dict.fromkeys(
        ("squeue", "sacct", "sinfo", "sstat", "qstat", "bjobs"),
        r"((?!-i|--iterate)[-%\w][\w.,:%=+␣|-]* )*",
    ),
    "scontrol": rf"show (jobs?|nodes?|partitions?) ({_WORD} )?",
    "gh": rf"(pr (view|list|checks|diff|status)|(issue|run) (view|list)) "
    rf"((?!\S*[:/]\S*/){_WORD} |({_GH_OPTIONS}) )*",
    "docker": r"(ps|images) ((-a|--all|-q|--no-trunc) )*",
    "podman": r"(ps|images) ((-a|--all|-q|--no-trunc) )*",
}
"""Read-only uses that need no judge, by program: the whole of `Step.line` must match."""

LEAVES_SANDBOX = Rules(
    Rule(
        "git-push-force", "overwrites or deletes history on a remote",
        "git",
        f"push {lacks('--dry-run|-n')}"
        + has(flag("fd") + r"|--force\S*|--delete|--mirror|--prune|[+:]\S+"),
        ("git push -f", "git push origin +main", "git push origin :old"), ("git push origin x",),
    ),
    Rule(
        "git-push", "pushes to a remote",
        "git",
        f"((lfs |subtree )?push|send-email|send-pack|svn dcommit) {lacks('--dry-run|-n|--help')}",
        ("git push", "git -C a -c x=y push origin", "env A=1 timeout 9 /usr/bin/git 'pu'sh"),
        ("git push --dry-run", "git stash push", "echo git push", "git commit -m 'git push'"),
    ),
    Rule(
        "git-control-file", "changes git's configuration, which decides what git runs",
        "git",
        f"config {lacks(_CONFIG_READS)}{_CONFIG_WRITES}|remote (add|remove|rm|rename|set-url) ",
        ("git config core.hooksPath x", "git remote add up url", "git config --unset a.b"),
        ("git config user.name", "git config --get a b", "cd /tmp && git config a.b c"),
        rule.is_in_project,
    ),
    Rule(
        "git-control-file", "changes the user's git configuration",
        "git", f"config {has('--global|--system')}{lacks(_CONFIG_READS)}{_CONFIG_WRITES}",
        ("cd /tmp && git config --global a.b c",), ("git config --global --list",),
    ),
    Rule(
        "forge-cli", "acts on a code host as the user",
        "gh hub glab", _NOT_HELP,
        ("gh pr create --fill",), ("gh --version", "which gh", "gh pr --help"),
    ),
    Rule(
        "cloud-cli", "acts on a cloud account or a cluster as the user",
        "aws gcloud gsutil bq az kubectl oc eksctl pulumi vercel netlify fly flyctl heroku doctl "
        "firebase wrangler serverless rclone s3cmd ansible ansible-playbook vault globus azd",
        _NOT_HELP,
        ("aws s3 ls", "npx vercel deploy", "uv run --only-group ops aws s3 ls"), ("aws --version",),
    ),
    Rule(
        "cloud-cli", "acts on a cloud account or a cluster as the user",
        "terraform tofu helm", _NOT_HELP + "(?!(fmt|validate|lint|template) )",
        ("terraform apply", "helm upgrade a b"), ("terraform fmt", "helm lint ."),
    ),
    Rule(
        "remote-shell", "reaches another machine as the user",
        "ssh scp sftp mosh sshpass autossh ssh-copy-id sshfs", _NOT_HELP,
        ("ssh box ls", "scp a box:"), ("ssh -V",),
    ),
    Rule(
        "remote-shell", "copies to or from another machine",
        "rsync", has(r"[^-/\s][^/\s]*:\S*"),
        ("rsync -a out/ box:out",), ("rsync -a a/ b/",),
    ),
    Rule(
        "scheduler", "talks to a batch scheduler",
        "sbatch srun salloc scancel squeue sinfo sacct scontrol sstat qsub qdel qstat qalter "
        "bsub bkill bjobs flux condor_submit condor_rm",
        _NOT_HELP,
        ("sbatch job.sh",), ("sbatch --version",),
    ),
    Rule(
        "publish", "publishes, or signs in to a registry",
        "npm pnpm yarn bun cargo uv poetry hatch flit pdm twine gem dotnet hf "
        "huggingface-cli anaconda maturin dvc hg cdk sam",
        r"(workspace \S+ |workspaces foreach (-\S+ )*)?(npm |nuget )?"
        r"(publish|unpublish|upload|push|deploy|yank|deprecate|login|add-?user) "
        + lacks("--dry-run|--help"),
        ("npm --loglevel warn publish", "python3 -m twine upload dist/a.whl",
         "yarn workspace web npm publish", "yarn workspaces foreach -A npm publish",
         "yarn --mutex network publish", "pnpm --filter-prod web publish"),
        ("npm publish --dry-run", "cargo build"),
    ),
    Rule(
        "publish", "publishes what it builds",
        "mvn mvnw gradle gradlew sbt mkdocs",
        has(r"deploy|release:perform|gh-deploy|(\S*:)?publish(?!\S*Local)\w*")
        + lacks("--dry-run|--help"),
        ("mvn -B clean package deploy", "./gradlew build :a:publishToSonatype", "mkdocs gh-deploy"),
        ("mvn install", "./gradlew publishToMavenLocal", "mkdocs build"),
    ),
    Rule(
        "publish", "sends work to a server",
        "svn jj rake goreleaser", "(commit|ci|git push|release) " + lacks("--dry-run|--snapshot"),
        ("svn commit -m a", "jj git push", "bundle exec rake release"),
        ("jj commit", "goreleaser release --snapshot"),
        lambda step, _: step.program != "jj" or step.arguments[0] == "git",
    ),
    Rule(
        "container-engine", "uses a container engine, which can do all that the user can",
        "docker docker-compose podman nerdctl", _NOT_HELP,
        ("docker push x", "docker compose up"), ("docker --version",),
    ),
    Rule(
        "system-modify-confirm", "acts as another user",
        "sudo doas su pkexec", _NOT_HELP,
        ("sudo rm a",), ("echo sudo",),
    ),
    Rule(
        "system-modify-confirm", "changes the system's packages",
        "apt apt-get aptitude dnf yum zypper apk brew port snap pipx",
        has("install|reinstall|remove|purge|uninstall|upgrade|update|add|del|autoremove"),
        ("apt-get -y install jq", "brew upgrade"), ("apt list --installed",),
    ),
    Rule(
        "system-modify-confirm", "installs outside the project",
        "npm pnpm pip",
        has("i|install|add|uninstall|remove") + has("-g|--global|--user|--break-system-packages"),
        ("npm i -g x", "pip install --user x"), ("npm ls -g",),
    ),
    Rule(
        "system-modify-confirm", "changes services or scheduled tasks",
        "systemctl service launchctl crontab at",
        _NOT_HELP + lacks(r"status|show|cat|is-\S+|list\S*|-l|--status-all"),
        ("systemctl restart x", "echo x | crontab -"), ("crontab -l", "systemctl status x"),
    ),
    Rule(
        "system-modify-confirm", "changes the machine",
        "shutdown reboot halt poweroff useradd userdel usermod passwd chsh iptables umount",
        _NOT_HELP,
        ("reboot",), ("last reboot",),
    ),
)  # fmt: skip
