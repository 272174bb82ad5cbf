"""The "Train shadow model" widget, which runs ``deshadow train``."""

import itertools
import os
import threading
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import LineEdit
from qtpy.QtCore import QSettings

from napari_deshadow.core.errors import InputError, TrainingError
from napari_deshadow.training.run_directory import RunArguments, RunDirectory
from napari_deshadow.training.summaries import format_record, format_verdict
from napari_deshadow.widgets.shared.image_row import ImageRow
from napari_deshadow.widgets.shared.layout import (
    create_collapsible,
    create_form,
    create_label,
    create_row,
)
from napari_deshadow.widgets.shared.panel import Panel
from napari_deshadow.widgets.train.checks import inspect_dataset, run_dry_run
from napari_deshadow.widgets.train.process import STOPPED_EXIT_CODE, ChildProcess, format_command
from napari_deshadow.widgets.train.run_view import RunView
from napari_deshadow.widgets.train.settings import TrainSettings, get_absolute_path

PathLike = str | os.PathLike[str]


class TrainWidget(Panel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._processes: list[ChildProcess] = []
        """The trainer while it runs. A list, so that cleanup needs no reference to the widget."""
        self._log_size: int | None = None
        self._run_changes: list[tuple[Any, Any, Any]] = []
        """The controls that the reopened run has set, with their old and new values."""
        self._preferences = QSettings("napari-deshadow", "train")
        self._image_row = ImageRow(self.viewer)
        self.settings, self.run_view = TrainSettings(), RunView(self._image_row)
        self.dataset, self.run_directory = self.settings.dataset, self.settings.run_directory
        self._create_controls()
        self._poll_timer = self.create_timer(500, self._poll_trainer)
        self._schedule_estimate = self.debounce(400, self._estimate_time)
        self.dataset.changed.connect(self.catch_errors(self._on_dataset))
        self.run_directory.changed.connect(self.catch_errors(self._on_run_directory))
        self.cleanup.callback(_release_processes, self._processes)
        last_run = str(self._preferences.value("last run", ""))
        self._suggested_path = Path(last_run) if last_run else None
        """A run directory that the user did not choose, which a new run may replace."""
        self.run_directory.line_edit.value = last_run
        self._on_setting()
        self._show_run()

    def _create_controls(self) -> None:
        settings = self.settings
        self.dataset_summary, self.time_estimate = create_label(), create_label()
        self.command = LineEdit(label="Command", tooltip="The same run from a terminal.")
        self.command.native.setReadOnly(True)
        self.start_button = self.create_button("Train", "Start a new run.", self._on_train)
        self.stop_button = self.create_button("Stop", "Save a checkpoint and stop.", self.stop)
        self.resume_button = self.create_button(
            "Resume", "Continue from the checkpoint, with the run's own settings.", self.resume
        )
        self.use_button = self.create_button(
            "Use this model", "Select the run's best model in Remove shadows.", self.use_model
        )
        self.set_contents(
            create_form(self.dataset),
            self.dataset_summary,
            create_form(*settings.basic_controls),
            create_collapsible("Settings", *settings.advanced_controls, self.command),
            self.time_estimate,
            create_row(self.start_button, self.stop_button, self.resume_button, self.use_button),
            self.progress_row,
            self.run_view.stage_bar,
            self.status,
            self.run_view.summary,
            self.run_view.curves,
        )
        for control in (self.dataset, *settings.basic_controls, *settings.advanced_controls):
            control.changed.connect(self._on_setting)

    def run(self, dataset: PathLike | None = None, out: PathLike | None = None) -> Path | None:
        """Train on `dataset` into `out` with the controls' settings, and return `wait()`."""
        if dataset is not None:
            self.dataset.value = Path(dataset)
        if out is not None:
            self.run_directory.value, self._suggested_path = Path(out), None
        self.start()
        return self.wait()

    def start(self) -> None:
        """Start a new run with the controls' settings, without blocking."""
        self._check_idle()
        if not get_absolute_path(self.dataset):
            raise InputError("Choose a dataset directory first.")
        run = self._find_run()
        if run is None or (run.path == self._suggested_path and run.list_files()):
            self._run_changes = []  # train with the settings that are shown
            self._suggest_run_directory()
        self._launch_trainer(self.settings.build_start_arguments())

    def start_fine_tuning(self, dataset: Path, run_path: Path, model: PathLike | None) -> None:
        """Start fine-tuning `model` on `dataset` with the default settings."""
        self._check_idle()
        self.dataset.value, self.run_directory.value = dataset, run_path
        self.settings.show_arguments(RunArguments(start=str(model) if model else None))
        self.start()
        if dock := self.parentWidget():
            dock.raise_()

    def resume(self) -> None:
        """Continue the run from its checkpoint, without blocking."""
        self._check_idle()
        if arguments := self._get_run().read_arguments():
            self.settings.show_arguments(arguments)
        self._launch_trainer(self.settings.build_resume_arguments())

    def stop(self) -> None:
        """Make the trainer save a checkpoint and exit, without blocking."""
        for process in self._processes:
            process.request_stop()
            self.show_status("Saving a checkpoint…")

    def wait(self) -> Path | None:
        """Block until the trainer exits. Return the model file, if any, or raise its error."""
        for process in self._processes:
            process.wait()
        self._poll_trainer()
        model = self._get_run().model
        return model if model.exists() else None

    def use_model(self) -> Any:
        """Select the run's model in "Remove shadows", and return that widget."""
        _, widget = self.viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
        widget.parentWidget().raise_()
        widget.model.value = self._get_run().model
        widget.show_status(f"Using the model in {self._get_run().path}.")
        return widget

    def cancel_tasks(self) -> None:
        self._cancel_estimate()
        super().cancel_tasks()

    def _find_run(self) -> RunDirectory | None:
        path = get_absolute_path(self.run_directory)
        return RunDirectory(path) if path else None

    def _get_run(self) -> RunDirectory:
        if run := self._find_run():
            return run
        raise InputError("Choose a run directory first.")

    def _check_idle(self) -> None:
        if self._processes:
            raise TrainingError("A run is in progress. Stop it first.")

    def _launch_trainer(self, arguments: list[str]) -> None:
        self._cancel_estimate()
        self._preferences.setValue("last run", str(self._get_run().path))
        self._processes.append(ChildProcess(arguments))
        self._log_size = self._get_run().get_log_size()
        self.show_status("Reading the dataset…")
        self._update_buttons()
        self._poll_timer.start()

    def _suggest_run_directory(self) -> None:
        """Set the run directory to an unused path beside the dataset."""
        dataset = get_absolute_path(self.dataset)
        paths = (Path(f"{dataset} run {number}") for number in itertools.count(1))
        self.run_directory.value = self._suggested_path = next(x for x in paths if not x.exists())

    def _on_train(self) -> None:
        if (run := self._find_run()) and run.checkpoint.exists():
            self._suggested_path = run.path
        self.start()

    def _on_setting(self) -> None:
        self.command.value = format_command(self.settings.build_start_arguments())
        self.settings.update_enabled()
        self._cancel_estimate()
        self._schedule_estimate()

    def _on_dataset(self) -> None:
        root = get_absolute_path(self.dataset)
        self.file_runner.cancel_task()
        self.dataset_summary.setText("")
        if root is None or not root.is_dir():
            return
        if get_absolute_path(self.run_directory) in (None, self._suggested_path):
            self._suggest_run_directory()
        task = partial(
            inspect_dataset,
            root=root,
            color_fit=self.settings.color_fit.value,
            show_summary=self.dataset_summary.setText,
            show_images=self._show_sample,
        )
        self.file_runner.submit_task(task, self.dataset_summary.setText)

    def _show_sample(self, images: dict[str, Any]) -> None:
        if not self._log_size:  # a late sample must not replace a preview
            self._image_row.show_images(images)

    def _on_run_directory(self) -> None:
        """Undo the previous run's settings, except edited ones, and show those of the new run."""
        for control, old_value, run_value in self._run_changes:
            if control.value == run_value:
                control.value = old_value
        self._run_changes, run = [], self._find_run()
        if run and (arguments := run.read_arguments()):
            self._run_changes = self.settings.show_arguments(arguments)
            dataset = run.read_dataset_paths()[0]
            if dataset.is_dir() and dataset != get_absolute_path(self.dataset):
                self.file_runner.cancel_task()
                self.dataset_summary.setText("")
                with self.dataset.changed.blocked():
                    self.dataset.value = dataset
        self._show_run()

    def _cancel_estimate(self) -> None:
        self._schedule_estimate.cancel()
        self.runner.cancel_task()
        self._on_progress(None)
        self.time_estimate.setText("")

    def _estimate_time(self) -> None:
        dataset, run = get_absolute_path(self.dataset), self._find_run()
        if self._processes or not (dataset and dataset.is_dir()) or (run and run.list_files()):
            return
        if self.settings.budget.value == "minutes":
            text = f"This will take about {self.settings.minutes.value:g} minutes."
            if self.settings.start_from.value == "paper":
                text += " That is only a trial: the paper's schedule takes weeks or more on a CPU."
            self.time_estimate.setText(text)
            return
        self.time_estimate.setText("Timing a few steps…")
        task = partial(run_dry_run, arguments=self.settings.build_start_arguments())
        self.runner.submit_task(task, self.time_estimate.setText)

    def _show_run(self) -> None:
        """Show the records of the run directory, and its state in the status line."""
        run = self._find_run()
        self._log_size = run.get_log_size() if run else None
        records = run.read_records() if run else []
        self.run_view.show_records(run, records)
        if run and self._processes:
            self.run_view.show_preview(run, records)
            self.show_status(format_record(records[-1]) if records else "Reading the dataset…")
        elif run and run.is_resumable():
            self.show_status("Stopped. Resume continues from the last checkpoint.")
        else:
            self.show_status(format_verdict(records, 'Press "Use this model"'))
        self._update_buttons()

    def _poll_trainer(self) -> None:
        """Show new records, and handle the trainer's exit."""
        if not self._processes:
            return
        run, exit_code = self._get_run(), self._processes[0].poll()
        if exit_code is None:
            if run.get_log_size() != self._log_size:
                self._show_run()
            return
        self._poll_timer.stop()
        message = self._processes.pop().read_message()
        self._show_run()
        if exit_code not in (0, STOPPED_EXIT_CODE):
            if exit_code not in (1, 2):
                message = f"The trainer was killed (code {exit_code}), perhaps for lack of memory."
                message += " Resume continues from the last checkpoint." * run.is_resumable()
            self.show_status(message)
            raise TrainingError(message)
        if not run.checkpoint.exists():
            self.show_status("Stopped before training began.")
        elif run.is_resumable() or not run.comparison.exists():
            self.run_view.show_preview(run, run.read_records())
        else:
            self.run_view.show_comparison(run)

    def _update_buttons(self) -> None:
        is_idle, run = not self._processes, self._find_run()
        self.start_button.enabled = self.dataset.enabled = self.run_directory.enabled = is_idle
        self.stop_button.enabled = not is_idle
        self.resume_button.enabled = is_idle and bool(run and run.is_resumable())
        self.use_button.enabled = bool(run and run.model.exists())


def _release_processes(processes: list[ChildProcess]) -> None:
    """Stop `processes`, and wait for their checkpoints on another thread."""
    while processes:
        process = processes.pop()
        process.request_stop()
        threading.Thread(target=process.read_message, name="deshadow reaper").start()
