"""Commands that never run, at any level of autonomy."""

from clio_coder.builtin_plugins.policy.catalog.rule import Rule, Rules, flag, has, lacks

_FOR_REAL = lacks("-h|--help|--version")

FLOOR = Rules(
    Rule(
        "yolo-floor-mkfs", "formats a file system",
        "mkfs mke2fs mkswap mkdosfs mkntfs newfs", _FOR_REAL,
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
        _FOR_REAL + "((config|mcp) trust|(tools|library|plugins|skills) (install|remove)"
        "|ext(ensions)? (install|update|config|enable|disable|remove)) ",
        ("clio-coder config trust hooks --hash 00", "python -m clio_coder extensions install x"),
        ("clio-coder extensions validate x", "clio-coder config trust --help"),
    ),
    Rule(
        "clio-owned-state", "changes clio-coder's own settings. Only the user may",
        "clio-coder",
        _FOR_REAL + "(configure|config (set|unset|edit)|auth (?!status |list )\\S+"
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
