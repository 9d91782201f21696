"""The loop, the losses, and the steps that train."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from conftest import data_from, network, write_classes
from trimlab.data.augment import Batch, View
from trimlab.networks import zoo
from trimlab.runtimes.export import to_onnx
from trimlab.runtimes.session import open_session, run_batches
from trimlab.steps import Context
from trimlab.steps.distill import Distill
from trimlab.steps.factorise import Factorise
from trimlab.steps.int8 import Int8
from trimlab.steps.mobilenet import Mobilenet
from trimlab.steps.prune import Prune
from trimlab.steps.share import Share
from trimlab.training.distillation import Teacher, decoupled, hinton
from trimlab.training.head import has_no_upright
from trimlab.training.loop import predict
from trimlab.training.schedule import Schedule, Situation

CPU = torch.device("cpu")
SITUATION = Situation(size=28, small=True, colour=False, images=400)


def context(data, teacher=None, device=CPU):
    return Context(data, 0, device, "test", lambda _: Teacher(teacher, device))


def accuracy(model, data):
    return (predict(model, data, data.val) == data.val.labels).mean()


@pytest.fixture(scope="module")
def trained(idx):
    torch.manual_seed(0)
    data = data_from(source="fashion_mnist", root=idx)
    return context(data).train(network(width=0.5), Schedule(epochs=4).suited(SITUATION))


def test_hinton_sums_over_classes_and_scales_by_the_squared_temperature():
    student, teacher = torch.randn(2, 4, 10)
    p, q = (teacher / 3).softmax(1), (student / 3).softmax(1)
    torch.testing.assert_close(hinton(student, teacher, 3), 9 * (p * (p / q).log()).sum(1).mean())


@given(seed=st.integers(0, 100), classes=st.integers(2, 20))
def test_the_decoupled_loss_is_hintons_when_weighted_by_the_teachers_doubt(seed, classes):
    student, teacher = torch.randn(2, 1, classes, generator=torch.Generator().manual_seed(seed))
    doubt = 1 - float((teacher / 2).softmax(1)[0, 1])
    found = decoupled(student, teacher, torch.tensor([1]), 2, beta=doubt)
    torch.testing.assert_close(found, hinton(student, teacher, 2), atol=1e-5, rtol=1e-4)


def test_kept_teacher_outputs_belong_to_the_augmented_image(trained, fashion):
    teacher = Teacher(trained.copy().train(), CPU)
    positions = np.array([301, 5, 77])
    answers = []
    for number in (0, 1):
        view = View(fashion, fashion.training_pixels(), 0.1, 0, number)
        batch = Batch(view, positions, view.render(positions, 28), torch.zeros(3))
        answers.append(teacher.recall(batch))
        torch.testing.assert_close(answers[-1], trained(batch.images).detach(), atol=0.15, rtol=0)
    assert (answers[0] - answers[1]).abs().max() > 0.5


def test_a_teacher_sees_the_students_crop_at_its_own_size(tmp_path):
    data = data_from(source="folder", root=write_classes(tmp_path / "p", size=(120, 100)), size=96)
    teacher = Teacher(zoo.create("student", "", data.preprocess, data.classes), CPU)
    seen = []
    teacher.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    view, positions = View(data, data.training_pixels(), 0.3, 0, 0), np.arange(4)
    small = view.render(positions, 48)
    teacher.run(Batch(view, positions, small, torch.zeros(4)))
    assert seen[0].shape[-1] == 96
    assert (F.interpolate(seen[0], 48, mode="bilinear", antialias=True) - small).abs().mean() < 0.01


def test_views_shift_and_alternate_their_flips(fashion):
    positions = np.arange(50)

    def render(data, jitter, number):
        return View(data, data.training_pixels(), jitter, 0, number).render(positions, 28)

    torch.testing.assert_close(render(fashion, 0, 0), render(fashion, 0, 1).flip(3))
    unflipped = replace(fashion, flip=False)
    plain = torch.from_numpy(next(fashion.batches(fashion.train, fashion.preprocess))[:50])
    torch.testing.assert_close(render(unflipped, 0, 1), plain)
    inner = render(unflipped, 1 / 28, 0)[..., 1:27, 1:27]
    shifts = [plain[..., y : y + 26, x : x + 26] for y in range(3) for x in range(3)]
    matches = torch.stack([(inner - shift).abs().flatten(1).amax(1) < 1e-6 for shift in shifts])
    assert matches.any(0).all()
    assert matches.any(1).sum() > 5


@pytest.mark.parametrize(
    "step",
    [
        Prune(epochs=4, rounds=2, align=8, ranking="global"),
        Factorise(epochs=4),
        Factorise(epochs=5, scratch=True),
        Mobilenet(epochs=5, resolution=0.75),
        Distill(epochs=3, alpha=1),
        Distill(epochs=3, alpha=1, loss="decoupled"),
        Distill(epochs=3, mimic=1, student="mobilenet", resolution=0.75),
        Distill(epochs=3, mimic=1, mimic_at="maps"),
    ],
)
def test_each_step_learns(step, trained, fashion):
    result = step.resolve(SITUATION).apply(trained.copy(), context(fashion, trained))
    assert accuracy(result, fashion) > 0.5
    assert not result.training


def test_pruning_reports_the_ratio_that_it_achieved(trained, fashion):
    run = context(fashion)
    Prune(ratio=0.5, epochs=0, align=32).resolve(SITUATION).apply(trained.copy(), run)
    assert run.log.figures["achieved_ratio"] == pytest.approx(1 - 192 / 352)
    assert "block1a.conv, block1b.conv" in run.log.notes[1]


def test_shared_values_are_trained(trained, fashion):
    clustered, tuned = (
        Share(bits=2, epochs=epochs).resolve(SITUATION).apply(trained.copy(), context(fashion))
        for epochs in (0, 1)
    )
    before, after = (model.body.block3a.conv.weight.unique() for model in (clustered, tuned))
    assert len(before) == len(after) == 4
    assert not torch.equal(before, after)


def test_a_last_batch_of_one_image_is_harmless(fashion):
    run = context(fashion)
    run.train(
        network("mobilenet", resolution=0.3), Schedule(epochs=1, batch_size=399).suited(SITUATION)
    )
    assert np.isfinite(run.log.curve[0].loss)


def test_int8_weights_cannot_saturate_and_keep_the_accuracy(trained, fashion):
    content = Int8(tolerance=3).encode(trained, to_onnx(trained), context(fashion)).onnx
    tensors = [
        onnx.numpy_helper.to_array(t) for t in onnx.load_from_string(content).graph.initializer
    ]
    kernels = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim > 1]
    # Two products of a byte and a weight must fit the 16-bit sum of a CPU without VNNI.
    assert len(kernels) == 7
    assert all(2 * 255 * int(np.abs(kernel).max()) < 2**15 for kernel in kernels)
    logits = run_batches(open_session(content), fashion.batches(fashion.val, fashion.preprocess))
    assert (logits.argmax(1) == predict(trained, fashion, fashion.val)).mean() > 0.9


@pytest.mark.parametrize(
    ("images", "lost", "won", "harmed"),
    [(5000, 57, 43, False), (5000, 20, 2, True), (100, 2, 0, False), (100, 4, 0, True)],
)
def test_int8_tells_harm_from_close_calls(images, lost, won, harmed):
    place = np.arange(images)
    before, after = place < images - won, place >= lost
    assert Int8().harmed(place % 10, before, after) is harmed


def test_int8_minds_a_rare_class():
    labels = (np.arange(5000) < 20).astype(int)
    assert Int8().harmed(labels, np.ones(5000, bool), np.arange(5000) >= 8)


def test_int8_leaves_a_sensitive_layer_in_float(trained, fashion):
    # A huge channel that nothing reads swamps the range of this layer's output.
    lopsided = trained.copy()
    lopsided.body.block4.norm.bias.data[0] = 1e4
    lopsided.body.classifier.weight.data[:, 0] = 0
    run = context(fashion)
    content = Int8(tolerance=3).encode(lopsided, to_onnx(lopsided), run).onnx
    assert "block4.conv" in run.log.notes[0]
    assert run.log.figures["float_layers"] == 2
    logits = run_batches(open_session(content), fashion.batches(fashion.val, fashion.preprocess))
    assert (logits.argmax(1) == fashion.val.labels).mean() >= accuracy(lopsided, fashion) - 0.03


def test_only_images_with_no_upright_are_turned(tmp_path, fashion):
    colours = data_from(source="folder", root=write_classes(tmp_path / "colours", 200))
    for data, expected in ((colours, True), (fashion, False)):
        features = zoo.create("student", "", data.preprocess, data.classes)
        assert has_no_upright(features, data, CPU) is expected
    turning, first = fashion.with_turns(), np.arange(1)
    views = [View(turning, turning.training_pixels(), 0, 0, n).render(first, 28) for n in range(8)]
    assert len(torch.stack(views).unique(dim=0)) == 8
    assert turning.fingerprint != fashion.fingerprint


def test_a_new_classifier_is_fitted_before_fine_tuning(trained, fashion):
    pretrained = trained.copy()
    pretrained.body.classifier.reset_parameters()
    pretrained.fresh_from_pretraining = True
    still = Schedule(epochs=0.1, lr=1e-9).suited(replace(SITUATION, transfer=True))
    assert accuracy(context(fashion).train(pretrained, still), fashion) > 0.6


def test_beside_a_pretrained_baseline_the_students_are_pretrained():
    photos = Situation(224, small=False, colour=True, images=2000, transfer=True, pretrained=True)
    for step in (Mobilenet(), Distill()):
        assert step.resolve(photos).variant() == "mobilenetv3_small_100"
        assert step.resolve(SITUATION).variant() == ""
    assert Distill().resolve(replace(photos, first=False)).student == "same"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_training_on_cuda(trained, fashion):
    for step in (Distill(epochs=3, mimic=1), Prune(epochs=3, loss="hinton"), Share(epochs=1)):
        run = context(fashion, trained, torch.device("cuda"))
        assert accuracy(step.resolve(SITUATION).apply(trained.copy(), run), fashion) > 0.5
