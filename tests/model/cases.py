"""The situations that the model test is there for. The model notes each one, and the test fails if any never arose."""

from enum import Enum, auto


class Case(Enum):
    BACKOFF = auto()
    TRIES_EXHAUSTED = auto()
    AT_MOST_ONCE_INTERRUPTED = auto()
    MOVED_TO_OOM_QUEUE = auto()
    ISOLATION_RUN = auto()
    LOST_IN_ISOLATION = auto()
    CAUSE_CORRECTED = auto()
    RESULT_REFUSED = auto()
    STRAY_RETURNED = auto()

    CANCELLED_WAITING = auto()
    CANCELLED_RUNNING = auto()
    ENDED_BEFORE_ITS_CANCELLATION = auto()
    RETRIED = auto()
    RETRY_MET_A_TWIN = auto()
    DELETED_WAITING = auto()
    DELETED_WITH_HISTORY = auto()

    EXPIRED = auto()
    EXPIRED_WHILE_CLAIMED = auto()
    SPARED_BY_A_RUN_OR_RETRY = auto()
    RUN_NOW = auto()
    RUN_NOW_OUT_OF_TURN = auto()

    DUPLICATE_OF_WAITING = auto()
    DUPLICATE_OF_RUNNING = auto()
    KEY_FREED_BY_START = auto()
    TWIN_BROUGHT_FORWARD = auto()
    CONTINUATION = auto()
    CALL_DURING_A_DEBOUNCED_RUN = auto()
    DUPLICATE_OF_SUCCESSOR = auto()
    KEY_PASSED_ON = auto()
    POSTPONED = auto()
    POSTPONED_NO_MORE = auto()

    HELD_BY_CONCURRENCY = auto()
    HELD_BY_RATE = auto()
    STARTED_AFTER_BEING_HELD = auto()

    STEP_RELEASED = auto()
    STEP_DELAYED_FROM_ITS_TURN = auto()
    STEP_CANCELLED = auto()
    STEP_BROUGHT_BACK = auto()
    STEP_RETRIED_ALONE = auto()

    DUPLICATE_IS_NO_MEMBER = auto()
    FAILURE_ALLOWED = auto()
    TOO_MANY_FAILURES = auto()
    BATCH_CANCELLED_BY_HAND = auto()
    MEMBER_SWEPT = auto()
    MEMBER_COUNTS_AGAIN = auto()
    MEMBER_RETRIED_TOO_LATE = auto()
    ON_SUCCESS = auto()
    ON_FAILURE = auto()

    SAVED = auto()
    SAVE_REFUSED = auto()
    COMMIT_REFUSED_AFTER_A_RESCUE = auto()
    RESUMED = auto()
    LOSS_FORGIVEN = auto()

    FAILOVER_LOST_A_CLAIM = auto()
    FAILOVER_LOST_A_RESULT = auto()
    FAILOVER_LOST_A_WORKER = auto()
    RESULT_REFUSED_FOR_A_NEW_JOB_WITH_ITS_ID = auto()
