from unittest.mock import create_autospec

from queueworker.rules.job import ClaimedJob
from queueworker.runtime.ipc.board import Board, Successes
from queueworker.runtime.ipc.messages import BeganLate
from queueworker.runtime.supervisor.line import Line
from queueworker.runtime.supervisor.recorder import Recorder
from queueworker.runtime.supervisor.slot import Slot


def test_a_success_on_the_board_may_overtake_the_message_that_its_job_began():
    board, line, recorder = (create_autospec(kind, instance=True) for kind in (Board, Line, Recorder))
    slot = Slot(0, board, line, recorder, [], lambda run: run)
    slot.hand_shared([ClaimedJob(job_id, 1, "wait", "default", 0, b"{}") for job_id in (7, 8)], "task")
    board.take_successes.side_effect = [Successes([7], [1], [2], [""]), None]
    line.receive.return_value = [BeganLate(7, 1), BeganLate(8, 1)]

    slot.collect()
    slot.read()

    assert [(job.id, since) for job, since in slot.running()] == [(8, 1)]
