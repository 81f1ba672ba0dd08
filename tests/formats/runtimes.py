"""onnxruntime as the outside truth."""

import numpy as np
import onnx
import onnxruntime
import torch

import arctext

onnxruntime.set_default_logger_severity(3)


def runtime_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def runtime_outputs(model, inputs):
    """A file with a fixed batch size is run on one such batch after another."""
    session = runtime_session(model)
    declared = session.get_inputs()
    arrays = [x.numpy().astype(np.int32) if d.type == "tensor(int32)" else x.numpy() for d, x in zip(declared, inputs)]
    size = declared[0].shape[0]
    if not isinstance(size, int) or size == len(arrays[0]):
        return session.run(None, {d.name: x for d, x in zip(declared, arrays)})
    starts = range(0, len(arrays[0]), size)
    parts = [session.run(None, {d.name: x[at : at + size] for d, x in zip(declared, arrays)}) for at in starts]
    return [np.concatenate(outputs) for outputs in zip(*parts)]


def error_between(expected, found):
    """The largest difference, relative to an output's largest value."""
    found = found if isinstance(found, list | tuple) else [found]
    worst = 0.0
    for a, b in zip(expected, found, strict=True):
        a, b = torch.as_tensor(a).double(), torch.as_tensor(b).detach().double()
        assert a.shape == b.shape
        worst = max(worst, float(((a - b).abs().max() / a.abs().max().clamp_min(1e-30)).nan_to_num(torch.inf)))
    return worst


def rebuilt(path, **options):
    """The module that the file's text builds, with the file's weights."""
    arch = arctext.parse(arctext.load(path, **options).text)
    return arctext.build(arch, arctext.load_weights(path, **options)).eval()


def untrainable(module, inputs):
    """The parameters that no gradient reaches."""
    result = module(*inputs)
    sum(x.sum() for x in (result if isinstance(result, tuple) else [result]) if x.requires_grad).backward()
    return [name for name, parameter in module.named_parameters() if parameter.grad is None]
