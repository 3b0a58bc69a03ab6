from clio_coder import sdk
from clio_coder.sdk import Action, Answers, Context, Extension, Move, Output, views

MAX_NOTES = 50

extension = Extension()


def desk(ctx: Context, move: Move | None = None) -> Output:
    notes = ctx.store.get("notes", [])
    items = tuple(views.Item(key=note, label=note) for note in notes)
    header = views.Label(f"Notes: {len(notes)}. Choose one to strike it off.", bold=True)
    rail = views.Items(items, action="strike")
    return Output("", workspace=move, regions={"header": header, "rail": rail})


@extension.command("enter")
def enter(arguments: str, ctx: Context) -> Output:
    return desk(ctx, Move(enter="desk"))


@extension.command("leave")
def leave(arguments: str, ctx: Context) -> Output:
    return Output("Left the desk.", workspace=Move(leave=True))


@extension.action("note")
def ask_for_note(action: Action, ctx: Context) -> Output:
    step = sdk.InterviewStep("write", (sdk.Query("text", "What is there to remember?", "text"),))
    return Output("", interview=sdk.Interview("note", "Add a note", step))


@extension.interview("note")
def add_note(given: Answers, ctx: Context) -> Output:
    if note := str(given.answers.get("text", "")).strip()[:120]:
        ctx.store.set("notes", [*ctx.store.get("notes", []), note][-MAX_NOTES:])
    return desk(ctx)


@extension.action("strike")
def strike(action: Action, ctx: Context) -> Output:
    ctx.store.set("notes", [note for note in ctx.store.get("notes", []) if note != action.key])
    return desk(ctx)
