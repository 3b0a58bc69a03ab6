"""Tells a program's options, their values and its operands apart."""

from collections.abc import Collection, Sequence

PIP_OPTIONS = (
    "--python --log --keyring-provider --proxy --retries --timeout --exists-action --trusted-host "
    "--cert --client-cert --cache-dir --use-feature --use-deprecated -r --requirement -c "
    "--constraint -e --editable -t --target --platform --python-version --implementation --abi "
    "--root --prefix --src --upgrade-strategy -C --config-settings --no-binary --only-binary "
    "--progress-bar --root-user-action --report -i --index-url --extra-index-url -f --find-links "
    "--group"
)
UV_OPTIONS = (
    "--cache-dir --color --allow-insecure-host --directory --project --config-file -p --python "
    "--extra --no-extra --group --no-group --only-group --env-file -w --with --with-editable "
    "--with-requirements --from --package --python-platform --python-version --index "
    "--default-index -i --index-url --extra-index-url -f --find-links --index-strategy "
    "--keyring-provider -P --upgrade-package --resolution --prerelease --fork-strategy "
    "--exclude-newer --exclude-newer-package --reinstall-package --refresh-package --link-mode -C "
    "--config-setting --config-settings --no-build-package --no-binary-package "
    "--no-build-isolation-package -r --requirement --requirements -e --editable -c --constraint "
    "--constraints --overrides -b --build-constraints -t --target --prefix --no-binary "
    "--only-binary --torch-backend"
)
NPM_OPTIONS = (
    "-C --prefix -w --workspace --registry --loglevel --userconfig --cache --omit --include --tag "
    "--otp --access --install-strategy"
)
CONDA_OPTIONS = "-n --name -p --prefix -c --channel --file --cwd --revision --repodata-fn"
MAMBA_OPTIONS = (
    f"{CONDA_OPTIONS} -f -r --root-prefix -e --env -a --attach --label --log-level --platform"
)
_VALUED = {
    "git": "-C -c --git-dir --work-tree --namespace --super-prefix --config-env --attr-source",
    "pip": PIP_OPTIONS,
    "uv": UV_OPTIONS,
    "poetry": "-C --directory -P --project",
    "conda": CONDA_OPTIONS,
    **dict.fromkeys(("mamba", "micromamba"), MAMBA_OPTIONS),
    "npm": NPM_OPTIONS,
    "pnpm": (
        "-C --dir -F --filter --filter-prod --registry --loglevel --reporter --package --store-dir "
        "--virtual-store-dir --global-dir --workspace-concurrency"
    ),
    "yarn": (
        "--cwd --registry --mutex --cache-folder --modules-folder --network-timeout --use-yarnrc"
    ),
    "bun": "--cwd -F --filter --registry --omit",
    "cargo": "--config -Z -C --color",
    "clio-coder": "--api-key --skill --autonomy --allow-tools",
}
VALUED = {program: frozenset(options.split()) for program, options in _VALUED.items()}
"""For programs with subcommands, the options that take the next word as their value."""


def after_options(words: Sequence[str], valued: Collection[str] = ()) -> list[str]:
    """Drop the options at the start. Those in `valued` take the next word with them."""
    index = 0
    while index < len(words) and words[index].startswith(("-", "+")):
        if words[index] == "--":
            return list(words[index + 1 :])
        index += 2 if _takes_value(words[index], valued) else 1
    return list(words[index:])


def operands(words: Sequence[str], valued: Collection[str] = ()) -> list[str]:
    """Return the words that are neither options nor the values of those in `valued`."""
    found: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            found += rest
        elif not word.startswith("-") or word == "-":
            found.append(word)
        elif _takes_value(word, valued):
            next(rest, None)
    return found


def values_of(words: Sequence[str], options: Collection[str]) -> list[str]:
    """Return the values given to these options, as `-o x`, `-so x`, `-ox` or `--output=x`."""
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if _takes_value(word, options):
            found.append(following)
        elif word.startswith("--") and word.partition("=")[0] in options:
            found.append(word.partition("=")[2])
        elif word[:2] in options:
            found.append(word[2:])
    return [value for value in found if value]


def _takes_value(option: str, valued: Collection[str]) -> bool:
    if option in valued:
        return True
    if not (option.startswith("-") and option[1:].isalpha()):
        return False
    # In a bundle such as -rf, the first letter that takes a value takes the rest of the word.
    *earlier, last = (f"-{letter}" for letter in option[1:])
    return last in valued and not any(letter in valued for letter in earlier)
