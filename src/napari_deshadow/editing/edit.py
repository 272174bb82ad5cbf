"""One photo's `Edit`: commands, undo and redo. Only rendering imports torch."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from psygnal import Signal

from napari_deshadow.core.options import DEFAULT_ADJUSTMENT, Adjustment
from napari_deshadow.core.photo import Photo
from napari_deshadow.core.types import Array, Index, Point
from napari_deshadow.editing.marks import Mark
from napari_deshadow.editing.state import EditRequest, EditState

if TYPE_CHECKING:
    from napari_deshadow.editing.rendering import Renderer, Rendering

Steps = tuple[EditRequest, ...]
"""Requests without a model or device. Each applies to the result of the previous one."""

PHOTO_SPECIFIC_OPTIONS = ("rgb", "data_range", "linear", "bands")
"""Options that describe one photo's samples, and are never copied to another photo."""


def copy_settings(source: EditState, target: EditState) -> EditState:
    """Return `target` with the options and the overall adjustment of `source`."""
    retained = {x: getattr(target.options, x) for x in ("strokes", *PHOTO_SPECIFIC_OPTIONS)}
    options = source.options.replace(**retained)
    return replace(target, options=options, adjustment=source.adjustment)


class Edit:
    """Commands replace the immutable `request` and emit `changed`. They render nothing."""

    changed = Signal()

    def __init__(self, photo: Photo, request: EditRequest | None = None) -> None:
        self.photo, self.request = photo, request or EditRequest()
        self.previous_steps: Steps = ()
        """The steps that produced `photo` from `original_photo`."""
        self._original_photo: Photo | None = None
        self.selected_point: Point | None = None
        """A point in the shadow that adjustments apply to, or None for all shadows."""
        self.undo_stack: list[EditRequest] = []
        self.redo_stack: list[EditRequest] = []
        """Only the `state` of an entry in either stack is restored."""
        self._gesture: object = None
        self._renderer: Renderer | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_steps(cls, photo: Photo, steps: Steps, model: Any, device: str) -> "Edit":
        """Render all of `steps` but the last, and return the edit of the last."""
        requests = [replace(step, model=model, device=device) for step in steps]
        edit = cls(photo, requests[0])
        for request in requests[1:]:
            edit = edit.create_next_step(edit.render().image, request)
        return edit

    def create_next_step(self, result_pixels: Array, request: EditRequest) -> "Edit":
        """Return an edit whose input is `result_pixels`, the result of this edit."""
        edit = Edit(replace(self.photo, pixels=result_pixels), request)
        edit.previous_steps, edit._original_photo = self.steps, self.original_photo
        return edit

    def copy_with_request(self, request: EditRequest) -> "Edit":
        """Return an edit with an empty history that shares this one's photo and render cache."""
        edit = Edit(self.photo, request)
        edit.previous_steps, edit._original_photo = self.previous_steps, self._original_photo
        edit._renderer = self._renderer
        return edit

    @property
    def original_photo(self) -> Photo:
        return self._original_photo or self.photo

    @property
    def state(self) -> EditState:
        return self.request.state

    @property
    def steps(self) -> Steps:
        return self.get_steps(self.request)

    def get_steps(self, request: EditRequest) -> Steps:
        """Return the previous steps, followed by the state and input mask of `request`."""
        return *self.previous_steps, EditRequest(request.state, request.input_mask)

    @property
    def selected_adjustment(self) -> Adjustment:
        if self.selected_point is None:
            return self.state.adjustment
        return dict(self.state.shadow_adjustments).get(self.selected_point, DEFAULT_ADJUSTMENT)

    def add_marks(self, *marks: Mark) -> None:
        self.commit_state(replace(self.state, marks=self.state.marks + marks))

    def delete_mark(self, index: int) -> None:
        marks = self.state.marks
        self.commit_state(replace(self.state, marks=marks[:index] + marks[index + 1 :]))

    def update_adjustment(self, **values: float) -> None:
        """Change fields of `selected_adjustment`, as one undo step until `end_gesture`."""
        point = self.selected_point
        self.set_adjustment(point, self.selected_adjustment.replace(**values), (point, *values))

    def set_adjustment(
        self, point: Point | None, adjustment: Adjustment, gesture: object = None
    ) -> None:
        """Set the adjustment of the shadow at `point`, or the overall one if it is None."""
        if point is None:
            return self.commit_state(replace(self.state, adjustment=adjustment), gesture)
        items = [item for item in self.state.shadow_adjustments if item[0] != point]
        items += [(point, adjustment)] * (adjustment != DEFAULT_ADJUSTMENT)
        self.commit_state(replace(self.state, shadow_adjustments=tuple(items)), gesture)

    def set_options(self, **values: Any) -> None:
        options = self.state.options.replace(**values)
        gesture = "sensitivity" if list(values) == ["sensitivity"] else None
        self.commit_state(replace(self.state, options=options), gesture)

    def add_plane(self, index: Index | None) -> None:
        """Add `index` to the planes that are processed. None selects every plane."""
        planes = None if index is None else (self.state.planes or frozenset()) | {index}
        self.commit_state(replace(self.state, planes=planes))

    def update_request(self, **values: Any) -> None:
        """Replace fields of `request` without adding an undo step."""
        if (request := replace(self.request, **values)) != self.request:
            self.request = request
            self.changed.emit()

    def select_shadow(self, point: Point | None, labels: Array) -> None:
        """Select the shadow at `point` in a plane's `labels`, or all shadows if the label is 0."""
        label = point and labels[point]
        anchors = [x for x, _ in self.state.shadow_adjustments if labels[x] == label]
        self.selected_point = (anchors[-1] if anchors else point) if label else None

    def reset_state(self) -> None:
        """Restore the default marks, adjustments and options, as one undo step."""
        self.selected_point = None
        self.commit_state(EditState(planes=self.state.planes))

    def commit_state(self, state: EditState, gesture: object = None) -> None:
        """Set `state`. Consecutive commits with an equal `gesture` share one undo step."""
        if state != self.state:
            if gesture is None or gesture != self._gesture:
                self.undo_stack.append(self.request)
            self.redo_stack.clear()
            self._gesture = gesture
            self.update_request(state=state)

    def end_gesture(self) -> None:
        self._gesture = None

    def undo(self) -> None:
        self._restore_state(self.undo_stack, self.redo_stack)

    def redo(self) -> None:
        self._restore_state(self.redo_stack, self.undo_stack)

    def _restore_state(self, source: list[EditRequest], target: list[EditRequest]) -> None:
        if source:
            target.append(self.request)
            self._gesture, self.request = None, replace(self.request, state=source.pop().state)
            self.changed.emit()

    def rebase_history(self, transform: Callable[[EditRequest], EditRequest]) -> None:
        """Apply `transform` to `request` and to every entry of the undo and redo stacks."""
        for stack in (self.undo_stack, self.redo_stack):
            stack[:] = map(transform, stack)
        self.request = transform(self.request)
        self.changed.emit()

    def replace_photo(self, photo: Photo) -> None:
        """Set `photo` and clear the render cache."""
        with self._lock:
            self.photo, self._renderer = photo, None

    def get_renderer(self) -> "Renderer":
        """The first call imports torch, so call it on a worker thread."""
        from napari_deshadow.editing.rendering import Renderer

        with self._lock:
            if self._renderer is None:
                self._renderer = Renderer(self.photo)
            return self._renderer

    def render(self) -> "Rendering":
        return self.get_renderer().render(self.request)
