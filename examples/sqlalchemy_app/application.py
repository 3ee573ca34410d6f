"""A billing application, which knows nothing of Sergent."""

from datetime import datetime
from decimal import Decimal

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoice"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str] = mapped_column(sa.String(40))
    total: Mapped[Decimal] = mapped_column(sa.Numeric(8, 2))
    paid: Mapped[bool] = mapped_column(default=False)
    staff_note: Mapped[str | None]
    updated_at: Mapped[datetime] = mapped_column(default=sa.func.now(), onupdate=sa.func.now())
    version: Mapped[int] = mapped_column()

    __mapper_args__ = {"version_id_col": version}


def set_up(engine: sa.Engine) -> None:
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        session.add(Invoice(customer="Acme", total=Decimal(100), staff_note="Pays late."))
