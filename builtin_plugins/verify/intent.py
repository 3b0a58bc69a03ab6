"""Reads, with regular expressions, whether a task asks for passing checks, and which."""

import re

RUNNERS = (
    r"(?:(?:uv|poetry|pixi|pdm|hatch) run |npx |bundle exec )?(?:[\w./-]*/)?(?:"
    r"(?:python[\d.]* -m )?(?:pytest|unittest|tox|nox|mypy|pyright|flake8|pylint|ruff check)"
    r"|(?:npm|pnpm|yarn|bun) (?:run )?(?:test|lint|check|typecheck|build)[\w:-]*"
    r"|(?:cargo|go|dotnet|swift|mix|fpm|meson) (?:test|check|build|clippy|vet)"
    r"|(?:make|just|mvn|gradlew?)(?: -\S+)* (?:tests?|check|lint|verify)"
    r"|node --test|jest|vitest run|mocha|tsc|eslint|ctest|rspec|prove|bats|R CMD check"
    r"|(?:(?:python[\d.]*|node|bash|sh|perl|ruby|julia|Rscript) )?(?:[\w./-]*/)?"
    r"(?:(?:run_?)?tests?|check|test_\w+|\w+[._]test)\.\w{1,3}"
    r")(?![\w.-])"
)
SET_UP = r"(?:cd|source|\.|export|module load|(?:conda|mamba|micromamba) activate) "
CHECK_WORDS = (
    r"\b(?:(?:unit|py|doc|c)?test(?:s|es|en)?|specs?|checks?|suite|ci|build|lint(?:er)?|mypy|ruff"
    r"|pruebas?|тест\w*)\b|\btest_\w+|_test\b|测试|テスト"
)
ANY_CHECK = f"(?:{CHECK_WORDS}|{RUNNERS}|`\\./\\S+`)"
FAILING = (
    r"\b(?:fail(?:s|ed|ing)?|red|broken?|breaks|(?:not|no longer) pass\w*)\b|n't (?:pass|work)\w*"
)
PASSING = (
    r"\b(?:pass(?:es|ing|er|ent)?|green|succeeds?|work(?:s|ing)?|goes through|be clean|exits? 0"
    r"|pasen|laufen|bestehen|grün|проход\w+)\b|通过|通る"
)
WANTED = (
    r"\b(?:make|making|get|until|so|ensure|need|want|keep|turn|should|must|to"
    r"|haz|fais|faites|bring|mach|сделай)\b|让|使|ように"
)
FIX_VERBS = (
    r"\b(?:fix(?:ing)?|repair|mend|resolve|correct|debug|unbreak|satisfy|sort out|corrig\w+"
    r"|répar\w+|repar\w+|arregl\w+|beheb\w+|исправ\w+|почин\w+)\b|修复|修正|直して"
)
CHANGE_VERBS = (
    r"\b(?:make|get|add|write|create|change|update|implement|remove|delete|rename|mark|port"
    r"|document|refactor|set)\b"
)
SUBJECT = r"(?:the|this|that|these|those|there|it|you|we|i|they|all|any|my|our|\w*tests?\w*)\b"
ASKING = (
    r"\W*(?:please |just |(?:can|could|would) you )*(?:"
    r"(?:why|what(?! i (?:need|want))|how|which|where|who|explain|describe|show|list|tell|review"
    r"|summari[sz]e|report|analy[sz]e|diagnose|investigate|count|suggest|read|look at|give me"
    r"|find out|help me understand|any idea|warum|wieso|pourquoi|por qué|почему)(?![\w.(])"
    r"|when (?:do|does|did|is|was|will)\b"
    rf"|(?!is it possible to)(?:is|are|do|does|did|has|have|should|can(?! you)) {SUBJECT}"
    r")|.*\b(?:understand|know|wonder) why\b"
)
ORDER = rf"(?:please |can you )?(?:{FIX_VERBS}|{CHANGE_VERBS}|why\b)"
NEGATED = (
    r"(?:^\W*(?:please )?(?:don't|do not|never)|\b(?:no need to|ignore|leave|skip))\b[^,;]*"
    r"|\bwithout \w+(?: (?:the|any|my))? \S+"
)
NO_CHANGES = (
    r"\b(?:don't|do not|without) (?:appl|chang|edit|modif|touch|fix)\w* "
    r"(?:it|them|anything|any files?|the code)\b|\bno (?:edits|changes)\b"
)
WRITES_TESTS = (
    r"\b(?:add|write|create|update|rewrite|extend|adjust|change|remove|delete|rename|port|with)"
    r"(?: (?:an?|the|some|more|new|few|two|three|\d+|these|those|all|its|my|our|another|missing"
    r"|existing|failing|unit|regression|integration))* (?:tests?|specs?|test_\w+)\b"
    r"|\b(?:typo|import|docstring|comment)s? in \S*test"
)
THE_TEST = r"(?i:\b(?:the|this|that|a) (?:failing |broken )?test\b(?! suite))"
NO_CHECK = r"\b(?:in|of) \S*test\S*\.\w+|\btest's|\ba check\b|\w+\(\)|(?<!\w)'[^']+'|\"[^\"]+\""
"""Words that only look like a check: a file to edit, a function's name, a quotation."""


def is_question(task: str) -> bool:
    """Whether something is asked, and no clause asks for a change."""
    if re.search(NO_CHANGES, task.lower()) and not re.search(r"(?i)\bif\b", task):
        return not wants_change(task)
    return any(re.match(ASKING, part) for part in _clauses(task)) and not wants_change(task)


def wants_change(task: str) -> bool:
    return bool(re.search(f"{FIX_VERBS}|{CHANGE_VERBS}", " ".join(_orders(task))))


def asks_for_passing_checks(task: str) -> bool:
    if is_question(task) or asks_for_failing_test(task):
        return False
    said = [re.sub(f"{NEGATED}|{NO_CHECK}", "", part) for part in _clauses(task)]
    orders = [re.sub(NO_CHECK, "", part) for part in _orders(task)]
    is_named = re.search(ANY_CHECK, task.lower())
    if any(
        re.search(PASSING, part)
        and re.search(WANTED, part)
        and (re.search(ANY_CHECK, part) or (is_named and re.search(r"\b(?:them|it)\b", part)))
        for part in orders
    ):
        return True
    about = [part for part in said if re.search(ANY_CHECK, part)]
    if re.search(FIX_VERBS, " ".join(orders)):
        return bool(about)
    # "The tests are red" is a request too, unless it only comes with some other one.
    complains = any(re.search(FAILING, part) for part in about)
    return complains and not re.search(rf"{CHANGE_VERBS}|\b(?:commit|run)\b", " ".join(orders))


def is_only_about_checks(task: str) -> bool:
    """Whether nothing is left to do once they pass."""
    changes = (part for part in _orders(task) if re.search(f"{FIX_VERBS}|{CHANGE_VERBS}", part))
    is_new = r"\b(?:add|write|create|implement|rename|refactor)\b"
    return all(
        re.search(rf"{ANY_CHECK}|\b(?:them|it)\b", part) and not re.search(is_new, part)
        for part in changes
    )


def asks_for_failing_test(task: str) -> bool:
    pattern = (
        r"\b(?:add|write|create) (?:\w+ ){0,2}(?:failing tests?|tests? that (?:\w+ )?fails?)\b"
    )
    return bool(re.search(pattern, task.lower())) and not re.search(
        FIX_VERBS, " ".join(_orders(task))
    )


def may_change_tests(task: str) -> bool:
    is_wrong = r"\btests? (?:itself |themselves )?(?:is|are) (?:wrong|outdated|out of date|stale)"
    return bool(re.search(f"{WRITES_TESTS}|{is_wrong}", " ; ".join(_orders(task))))


def names_one_test(text: str) -> bool:
    return bool(
        re.search(rf"{THE_TEST}|\btest_\w+|\w_test\b|\.(?:test|spec)\.|::| -k | -run ", text)
    )


def check_in(command: str) -> str | None:
    """Return the check that a command line runs, with its set-up and without its other effects."""
    set_up: list[str] = []
    for step in re.split(r"&&|\|\||[;\n]", command):
        step = re.split(r"\s+\d?&?>|\|", step)[0].strip()
        if re.match(rf"(?:\w+=\S* )*(?:timeout \w+ )?{RUNNERS}", step):
            is_whole = not (step.count('"') % 2 or step.count("'") % 2 or "<<" in command)
            return " && ".join([*set_up, step]) if is_whole and "--fix" not in step else None
        if re.match(SET_UP, step):
            set_up.append(step)
    return None


def _clauses(task: str) -> list[str]:
    """Pasted output after a question asks for nothing."""
    words = re.sub(r"(?s)```.*?```|\n\W*(?:FAILED|ERROR|Traceback)\b.*", "", task).lower()
    parts = re.split(rf"[.!?;]\s|\n|,? (?:and|then|but) |[,:] (?={ORDER})", words)
    return [part for part in parts if part.strip()]


def _orders(task: str) -> list[str]:
    parts = (part for part in _clauses(task) if not re.match(ASKING, part))
    return [re.sub(NEGATED, "", part) for part in parts]
