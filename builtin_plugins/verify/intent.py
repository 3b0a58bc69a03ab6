"""Reads, with regular expressions, whether a task asks for passing checks, and which."""

import re

RUNNERS = (
    r"(?:(?:uv|poetry|pixi|pdm|hatch) run |npx |bundle exec )?(?:[\w./-]*/)?(?:"
    r"(?:python[\d.]*(?: -\w)* -m )?"
    r"(?:pytest|unittest|tox|nox|mypy|pyright|flake8|pylint|ruff check)"
    r"|(?:npm|pnpm|yarn|bun) (?:run )?(?:test|lint|check|typecheck|build)[\w:-]*"
    r"|(?:cargo|go|dotnet|swift|mix|fpm|meson) (?:test|check|build|clippy|vet)"
    r"|(?:make|just|mvn|gradlew?)(?: -[Cf] \S+| -\S+)* (?:tests?|check|lint|verify)"
    r"|node --test|jest|vitest run|mocha|tsc|eslint|ctest|rspec|prove|bats|R CMD check"
    r"|(?:(?:python[\d.]*|node|bash|sh|perl|ruby|julia|Rscript) )?(?:[\w./-]*/)?"
    r"(?:(?:run[_-]?)?tests?|check|verify|test_\w+|\w+[._]test|tests?/run\w*)\.\w{1,3}"
    r"|(?<=/)(?<!bin/)(?:(?:run[_-]?)?tests?|check)(?!/)"
    r")(?![\w.-])"
)
SET_UP = r"(?:cd|source|\.|export|module load|(?:conda|mamba|micromamba) activate) "
CHECK_WORDS = (
    r"\b(?:(?:unit|py|doc|c)?test(?:s|es|en)?|specs?|checks?|suite|ci|build|lint(?:er)?|mypy|ruff"
    r"|pruebas?|тест\w*)\b|\btest_\w+|_test\b|测试|テスト"
)
ANY_CHECK = f"(?:{CHECK_WORDS}|{RUNNERS}|`\\./\\S+`)"
FAILING = (
    r"\b(?:fail(?:s|ed|ing)?|red|broken?|breaks|crash\w*|(?:not|no longer) pass\w*|fallan?|falham?"
    r"|fallisc\w+|échou\w+|fehl|пада\w+)\b|n't (?:pass|work)\w*|失败|失敗"
)
PASSING = (
    r"\b(?:pass(?:es|ing|er|ent)?|green|succeeds?|work(?:s|ing)?|goes through|be clean|exits? 0"
    r"|pasen|pass(?:arem|em|ino|are)|laufen|bestehen|grün|проход\w+)\b|通过|通る"
)
WANTED = (
    r"\b(?:make|making|get|until|so|ensure|need|want|keep|turn|should|must|to"
    r"|haz|faça|fai|fais|faites|bring|mach|сделай)\b|让|使|ように"
)
FIX_VERBS = (
    r"\b(?:fix(?:ing)?|repair|mend|resolve|correct|debug|unbreak|satisfy|sort (?:it )?out"
    r"|corr(?:ig|ij|egg)\w+|r[eé]par\w+|arr[eé]gl\w+|beheb\w+|исправ\w+|почин\w+)\b|修复|修正|直して"
)
CHANGE_VERBS = (
    r"\b(?:make|get|add|write|create|change|update|implement|remove|delete|rename|mark|port"
    r"|document|refactor|set)\b"
)
ANY_VERB = f"{FIX_VERBS}|{CHANGE_VERBS}"
SUBJECT = r"(?:the|this|that|these|those|there|it|you|we|i|they|all|any|my|our|\w*tests?\w*)\b"
ASKING = (
    r"\W*(?:please |just |(?:can|could|would) you )*(?:"
    r"(?:why|what(?! i (?:need|want))|how|which|where|who|explain|describe|show|list|tell|review"
    r"|summari[sz]e|report|analy[sz]e|diagnose|investigate|count|suggest|read|look at|give me"
    r"|find out|help me understand|any idea|warum|wieso|pourquoi|por qué|почему)(?![\w.(])"
    r"|when (?:do|does|did|is|was|will)\b"
    rf"|(?!is it possible to)(?:is|are|do|does|did|has|have|should"
    rf"|can(?! you| we (?:get|make|fix))) {SUBJECT}"
    r")|.*\b(?:understand|know|wonder) why\b"
)
ASKS_ANYWHERE = (
    r"\b(?:why|whether|explain|(?:identify|find) the \w* ?cause|to see if)\b|为什么|なぜ"
)
POLITE = (
    r"\b(?:(?:can|could|would|will) you|(?:can|could) we (?:get|make|fix)|possible to|mind|please"
    r"|peux-tu|pouvez|puedes|podrías|puoi|kannst|könnt\w*|може\w+)\b|请|帮|ください"
)
"""What makes a request of a sentence that ends in a question mark."""
STATEMENT = (
    rf"\W*(?:(?:i|we|my|our|the|this|that|it|they)\b|{ANY_CHECK}\W+(?:\w+ )?(?:{FAILING}))"
    r"(?!.*\b(?:needs?|want|must|should|like|please|ha(?:s|ve) to)\b)"
)
POINTS_TO_TESTS = (
    r"\b(?:tests?|specs?) (?:(?:are|is|live) (?:in|under|at)|expects?|needs?|describes?|shows?)\b"
    r"|\b(?:see|against|according to|match(?:es|ing)?) (?:the )?\S*test"
)
ORDER = rf"(?:please |can you )?(?:{ANY_VERB}|why\b)"
NEGATED = (
    r"(?:^\W*(?:please )?(?:don't|do not|never)|\b(?:no need to|ignore|leave|skip))\b[^,;]*"
    r"|\bwithout \w+(?: (?:the|any|my))? \S+"
)
NO_CHANGES = (
    r"\b(?:don't|do not|without) (?:appl|chang|edit|modif|touch|fix)\w* "
    r"(?:it|them|anything|any files?|the code)\b"
    r"(?! (?:(?:in|under|inside) (?:the )?\S*test|but|except|else|outside|other))"
    r"|\bno (?:edits|changes)\b"
)
WRITES_TESTS = (
    r"\b(?:add|write|create|update|rewrite|extend|adjust|change|remove|delete|rename|port"
    r"|with(?! (?:the|these|those|failing|existing)))"
    r"(?: (?:an?|the|some|more|new|few|two|three|\d+|these|those|all|its|my|our|another|missing"
    r"|existing|failing|unit|regression|integration))* (?:tests?|specs?|test_\w+)\b"
    r"|\b(?:typo|import|docstring|comment)s? in \S*test"
)
THE_TEST = r"(?i:\b(?:the|this|that|a) (?:failing |broken )?test\b(?! suite))"
NO_CHECK = (
    r"(?<!failure )(?<!failures )(?<!errors )\b(?:in|of) \S*test\S*\.\w+"
    r"|\b(?:the|an?|its) (?!fail|broken|red|lint|type|style|format|ci|build|make|cargo|ruff)"
    r"\w+ check\b|\bfollow the spec\b|\b(?:ci|build) (?:badge|docs|instructions)\b"
    r"|\btest's|\ba check\b|\w+\(\)|(?<!\w)'[^']+'|\"[^\"]+\""
)
"""Words that only look like a check: a file to edit, a function's name, a quotation."""


def is_question(task: str) -> bool:
    """Whether something is asked, and no clause asks for a change."""
    if re.search(NO_CHANGES, task.lower()) and not re.search(r"(?i)\bif\b", task):
        return not wants_change(task)
    return any(map(_is_asking, _clauses(task))) and not re.search(ANY_VERB, _commands(task))


def wants_change(task: str) -> bool:
    return bool(re.search(ANY_VERB, " ".join(_orders(task))))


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
    commands = _commands(task)
    is_to_build = re.search(r"\b(?:implement|write|finish|complete)\b", commands)
    if is_to_build and re.search(POINTS_TO_TESTS, " ".join(_orders(task))):
        return not may_change_tests(task)
    # "The tests are red" is a request too, unless it only comes with some other one.
    complains = any(re.search(FAILING, part) for part in about)
    return complains and not re.search(rf"{CHANGE_VERBS}|\b(?:commit|run)\b", commands)


def is_only_about_checks(task: str) -> bool:
    """Whether nothing is left to do once they pass."""
    names_no_more = rf"(?:{FIX_VERBS})\s*(?:all )?(?:\w{{2,3}} )?{ANY_CHECK}\W*$"
    # "Fix the bounds check in a.py" is not done just because the tests pass.
    if not any(re.search(f"{FAILING}|{PASSING}|{names_no_more}", p) for p in _clauses(task)):
        return False
    changes = (part for part in _orders(task) if re.search(ANY_VERB, part))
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
    allowed = re.sub(r"(?:\bnot|n't|\bnever)\b[^,;]*", "", " ; ".join(_orders(task)))
    return bool(re.search(f"{WRITES_TESTS}|{is_wrong}", allowed))


def may_change_docs(task: str) -> bool:
    return bool(re.search(r"(?i)\b(readme|doc|changelog|manual|guide|notes)", task))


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
    words = re.sub(rf"([\"'])({RUNNERS}[^\"']*)\1", r"`\2`", words)
    words = re.sub(r"[\u3040-\u9fff]+", r" \g<0> ", words)
    ends = rf"(?<=\?)\s|(?<=？)|[.!;]\s|[。\n]|,? (?:and|then|but) |(?:[,:]| [-–—]| so) (?={ORDER})"
    return [part.strip() for part in re.split(ends, words) if part.strip()]


def _is_asking(clause: str) -> bool:
    if re.match(ASKING, clause):
        return True
    if re.match(rf"\W*(?:(?:{POLITE}) )*(?:{ANY_VERB})", clause):
        return False
    has_mark = clause.endswith(("?", "？")) and not re.search(POLITE, clause)
    return has_mark or bool(re.search(ASKS_ANYWHERE, clause))


def _orders(task: str) -> list[str]:
    return [re.sub(NEGATED, "", part) for part in _clauses(task) if not _is_asking(part)]


def _commands(task: str) -> str:
    """Return the orders less what only tells how things are, as in "my last change broke it"."""
    return " ".join(part for part in _orders(task) if not re.match(STATEMENT, part))
