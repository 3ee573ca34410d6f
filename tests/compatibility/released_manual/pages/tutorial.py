from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel


class Task(BaseModel):
    title: str
    owner: str | None = None
    done: bool = False


class Todo(BaseModel):
    tasks: sg.Table[str, Task]


class Assign(sg.Operation[Todo]):
    """Give a task to someone."""

    task: str
    owner: str

    def apply(self, scene: Todo, context: sg.Context) -> None:
        if scene.tasks[self.task].done:
            raise sg.Reject("That task is done already.")
        scene.tasks[self.task].owner = self.owner
        context.emit({"notify": self.owner, "task": self.task})


class Finish(sg.Operation[Todo]):
    """Mark a task as done."""

    task: str

    def apply(self, scene: Todo, context: sg.Context) -> None:
        scene.tasks[self.task].done = True

def planning(*operations: sg.Operation[Todo]) -> sg.PlanCapableRun[Todo]:
    return sg.configure_plan_capable_run(
        Todo,
        model=ScriptedModel(sg.Decision(proceed=True), operations),
        operations=[Assign, Finish],
    )


start = Todo(tasks={"t1": Task(title="Book the venue"), "t2": Task(title="Order food")})
todo = sg.SharedSceneAuthority(start, policy="rebase")

result = sg.run_blocking(planning(Assign(task="t1", owner="ops")), todo, "Give the venue to ops")
assert result.status == "success" and result.revision == 1
assert result.changes == [(("tasks", "t1", "owner"), None, "ops")]
assert result.effects[0].data == {"notify": "ops", "task": "t1"}

result = sg.run_blocking(planning(Finish(task="t1"), Finish(task="t9")), todo, "Finish them all")
assert result.error.message == "Operation 2 (finish) was refused: There is no 't9'."
assert not todo.read().scene.tasks["t1"].done

before = todo.read()
with todo.edit() as draft:
    draft.scene.tasks["t2"].owner = "catering"

other_task = sg.run_blocking(planning(Finish(task="t1")), todo, "Finish t1", base=before)
assert other_task.scene.tasks["t1"].done and other_task.scene.tasks["t2"].owner == "catering"

same_task = sg.run_blocking(planning(Finish(task="t2")), todo, "Finish t2", base=before)
assert same_task.error.kind == "merge_conflict"

todo.undo(other_task.revision)
assert not todo.read().scene.tasks["t1"].done

def ask(preview: sg.Preview[Todo]) -> bool:
    for change in preview.changes:
        print(change.path, change.before, "->", change.after)
    return False


result = sg.run_blocking(planning(Finish(task="t2")), todo, "Finish t2", approve=ask)
assert result.error.kind == "declined"

from sergent.stores import SqlStore
from sergent_harness import RecordFile

store = SqlStore("sqlite:///todo.db")
todo = sg.SharedSceneAuthority(start, policy="rebase", name="launch", store=store)

with RecordFile("records", app="todo", capture="full") as records:
    sg.run_blocking(planning(Finish(task="t1")), todo, "Finish t1", observers=[records])

reopened = sg.SharedSceneAuthority(start, name="launch", store=store)
assert reopened.read().scene.tasks["t1"].done
