from pydantic import BaseModel

import sergent as sg


class Ticket(BaseModel):
    title: str
    owner: str | None = None


class Desk(BaseModel):
    tickets: sg.Table[str, Ticket]


class Open(sg.Operation[Desk]):
    """Open a ticket."""

    ticket: str
    title: str

    def apply(self, scene, context):
        scene.tickets[self.ticket] = Ticket(title=self.title)


class Assign(sg.Operation[Desk]):
    """Give a ticket an owner."""

    ticket: str
    owner: str

    def apply(self, scene, context):
        scene.tickets[self.ticket].owner = self.owner


class Close(sg.Operation[Desk], risk="destructive"):
    """Delete a ticket, and tell its owner."""

    ticket: str

    def apply(self, scene, context):
        context.emit({"closed": scene.tickets.pop(self.ticket).title})


KIT = sg.configure_toolkit(Desk, operations=[Open, Assign, Close])


def new_desk():
    return Desk(tickets={"t1": Ticket(title="Printer"), "t2": Ticket(title="Door")})


def desk_in(store, **options):
    return sg.SharedSceneAuthority(new_desk(), name="desk", store=store, policy="rebase", **options)


async def patch_of(desk, *operations, begin=sg.begin, **options):
    async with begin(KIT, desk, "Tidy up", **options) as tx:
        for operation in operations:
            await tx.call(operation)
        return tx.patch


async def owners(desk):
    return {key: ticket.owner for key, ticket in (await desk.aread()).scene.tickets.items()}
