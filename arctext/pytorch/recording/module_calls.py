"""Tells from Python's frames which call of which module is running."""

from types import FrameType

from torch import nn

from arctext.graph.node import ModuleCall

# The outer of a module call's two frames, which has far fewer variables to read.
_MODULE_CALL = nn.Module._wrapped_call_impl.__code__


class ModuleCalls:
    def __init__(self, module_names: dict[int, str]) -> None:
        self.module_names = module_names
        self.by_frame: dict[FrameType, ModuleCall] = {}

    def around(self, frame: FrameType | None) -> ModuleCall | None:
        """The innermost call that this frame runs in."""
        while frame and frame.f_code is not _MODULE_CALL:
            frame = frame.f_back
        if frame is None:
            return None
        call = self.by_frame.get(frame)
        if call is None:
            module = frame.f_locals["self"]
            class_name = "" if type(module) is nn.Sequential else type(module).__name__
            call = ModuleCall(self.module_names.get(id(module), ""), class_name, self.around(frame.f_back))
            self.by_frame[frame] = call
        return call

    def release_frames(self) -> None:
        """A frame keeps its callers' variables alive."""
        self.by_frame.clear()
