"""A job never lands in the database of another app, where no worker would know it."""

import asyncio
from contextlib import closing

import pytest
from psycopg.conninfo import make_conninfo

from queueworker import App, InvalidSetting, batch, chain, current_job


def test_every_way_to_enqueue_refuses_a_job_of_another_database(dsn, sql):
    mail = App(make_conninfo(dsn, dbname="mail"))
    send = mail.job(name="send")(lambda: None).prepare()
    with closing(App(dsn)) as shop:
        pay = shop.job(name="pay")(lambda: None).prepare()
        ways = [
            lambda: shop.enqueue_many([pay, send]),
            lambda: asyncio.run(shop.enqueue_many_async([send])),
            lambda: chain(pay, send),
            lambda: chain(pay, batch([send])),
            lambda: batch([pay], on_success=send),
            lambda: shop.schedules.set("mail", send, every="1h"),
            lambda: asyncio.run(shop.schedules.set_async("mail", send, every="1h")),
        ]
        for way in ways:
            with pytest.raises(InvalidSetting, match=r"send belongs to an app on \S+/mail, so it cannot be enqueued"):
                way()

        assert (sql.jobs(), shop.schedules.list()) == ([], [])


def test_a_member_of_another_database_is_refused(job_queue):
    shop, mail = App("postgresql://db/shop"), App("postgresql://db/mail")
    send = mail.job(name="send")(lambda: None)
    split = shop.job(name="split")(lambda: current_job().add_members([send.prepare()]))
    batch([split.prepare()]).enqueue()

    with pytest.raises(InvalidSetting, match="send belongs to an app on db:5432/mail"):
        job_queue.drain(shop)


@pytest.mark.parametrize("same", [lambda dsn: make_conninfo(dsn, user="other"), lambda dsn: lambda: dsn])
def test_apps_on_one_database_share_a_chain(dsn, sql, same):
    with closing(App(dsn)) as shop:
        pay, send = shop.job(name="pay")(lambda: None), App(same(dsn)).job(name="send")(lambda: None)

        chain(pay.prepare(), send.prepare()).enqueue()

    assert [job.name for job in sql.jobs()] == ["pay", "send"]
