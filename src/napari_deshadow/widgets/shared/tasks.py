"""Run functions on worker threads, and deliver their results on the GUI thread."""

import atexit
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from qtpy.QtCore import QCoreApplication, QEvent, QObject, Qt, QThreadPool, Signal
from superqt.utils import create_worker

STACK_SIZE_BYTES = 16 * 2**20
"""The default of a `QThread` on macOS, 512 KiB, overflows in OpenBLAS."""


class TaskCancelled(BaseException):
    """Raised in a cancelled task when it next reports progress, past any `except Exception`."""


@dataclass(eq=False)
class BackgroundTask:
    """The handle that a task's function receives as its only argument."""

    runner: "TaskRunner"
    kind: str

    def check_cancelled(self) -> None:
        if self not in self.runner.tasks:
            raise TaskCancelled

    def post_callback(self, callback: Callable[..., object], *arguments: Any) -> None:
        """Call `callback(*arguments)` on the GUI thread, unless the task is cancelled by then."""
        self.check_cancelled()
        self.runner.callback_posted.emit(self, partial(callback, *arguments))

    def report_progress(self, fraction: float) -> None:
        self.post_callback(self.runner.on_progress, fraction)


class TaskRunner(QObject):
    """Runs tasks on one worker thread. Submitting a task cancels the previous one."""

    callback_posted = Signal(object, object)

    def __init__(
        self, on_progress: Callable[[float | None], object], on_error: Callable[[Exception], object]
    ) -> None:
        """`on_progress` receives the completed fraction, or None when a task ends."""
        super().__init__()
        self.on_progress, self.on_error = on_progress, on_error
        self.tasks: tuple[BackgroundTask, ...] = ()
        """The tasks that are neither cancelled nor delivered."""
        self._pool = QThreadPool()
        self._pool.setMaxThreadCount(1)
        self._pool.setExpiryTimeout(0)  # an idle thread would keep its heap from other runners
        self._pool.setStackSize(STACK_SIZE_BYTES)
        self.callback_posted.connect(self._on_callback, Qt.ConnectionType.QueuedConnection)
        _RUNNERS.add(self)

    @property
    def is_busy(self) -> bool:
        return bool(self.tasks)

    @property
    def is_thread_idle(self) -> bool:
        return self._pool.activeThreadCount() == 0

    @property
    def task_kind(self) -> str | None:
        return self.tasks[-1].kind if self.tasks else None

    def submit_task(
        self,
        function: Callable[[BackgroundTask], Any],
        on_done: Callable[[Any], object],
        kind: str = "",
    ) -> None:
        """Run `function` on the worker thread, and pass its return value to `on_done`."""
        self.cancel_task()
        task = BackgroundTask(self, kind)
        self.tasks += (task,)
        self._pool.start(
            create_worker(self._run_task, task, function, on_done, _ignore_errors=True)
        )
        self.on_progress(0.0)

    def cancel_task(self) -> None:
        self.tasks = ()

    def join_thread(self) -> None:
        with suppress(RuntimeError):  # at exit, Qt may already have joined and deleted the pool
            self._pool.waitForDone()

    def wait_for_tasks(self) -> None:
        """Block until every task, and any that its callback submits, is delivered.

        This needs no event loop.
        """
        while self.tasks:
            self.join_thread()
            QCoreApplication.sendPostedEvents(None, QEvent.Type.MetaCall)

    def _run_task(
        self,
        task: BackgroundTask,
        function: Callable[[BackgroundTask], Any],
        on_done: Callable[[Any], object],
    ) -> None:
        with suppress(TaskCancelled):
            try:
                task.check_cancelled()
                callback = partial(on_done, function(task))
            except Exception as error:
                # Without its traceback, an out-of-memory error references no arrays.
                callback = partial(self.on_error, error.with_traceback(None))
            task.post_callback(self._finish_task, task, callback)

    def _finish_task(self, task: BackgroundTask, callback: Callable[[], object]) -> None:
        self.tasks = tuple(other for other in self.tasks if other is not task)
        self.on_progress(None)
        callback()

    def _on_callback(self, task: BackgroundTask, callback: Callable[[], object]) -> None:
        if task in self.tasks:
            try:
                callback()
            except Exception as error:  # an exception that escapes a slot aborts the process
                self.on_error(error)


class SaveQueue(TaskRunner):
    """Runs tasks in submission order and never cancels one, even when the panel closes."""

    def cancel_task(self) -> None:
        pass


_RUNNERS: weakref.WeakSet[TaskRunner] = weakref.WeakSet()


def stop_runners(*runners: TaskRunner) -> None:
    """Cancel the tasks of `runners`, join their threads, and discard undelivered callbacks."""
    for runner in runners:
        runner.cancel_task()
    for runner in runners:
        runner.join_thread()
        runner.tasks = ()


atexit.register(lambda: stop_runners(*_RUNNERS))
