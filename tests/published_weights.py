"""Weights of the published networks' shapes, made here, since the real ones cannot be had in tests.

They are random but for one path, by which a voxel gets the label of the nearest density.
"""

import json

import numpy as np
import SimpleITK as sitk
import torch

from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.published import models

LOBE_HU = {Lobe.LUL: -900, Lobe.LLL: -800, Lobe.RUL: -700, Lobe.RML: -600, Lobe.RLL: -500}
# Between each lobe and this lie the densities of others, so a blurred border gets wrong labels.
BACKGROUND_HU = -300


def painted_chest(lobes, slices):
    """A small CT in which a voxel's density tells its lobe, and those lobes."""
    lobes = sitk.Shrink(lobes, (1, 1, lobes.GetDepth() // slices))
    hu = np.array([BACKGROUND_HU, *LOBE_HU.values()], np.int16)[sitk.GetArrayFromImage(lobes)]
    ct = sitk.GetImageFromArray(hu)
    ct.CopyInformation(lobes)
    return ct, lobes


def write_lungmask(folder):
    from lungmask.resunet import UNet

    # As its README gives them: R231 has the right lung first, LTRCLobes the left upper lobe.
    densities = {
        models.R231: [-200, -600, -900],
        models.LTRC_LOBES: [BACKGROUND_HU, *LOBE_HU.values()],
    }
    for name, hu in densities.items():
        torch.manual_seed(0)
        network = UNet(n_classes=len(hu), padding=True, up_mode="upsample", batch_norm=True)
        first, last = network.down_path[0].block, network.up_path[-1].conv_block.block
        for convolution, channel in ((first[0], 0), (first[3], 0), (last[0], 64), (last[3], 0)):
            _pass_on(convolution, channel)
        _nearest(network.last, {label: (value + 1024) / 1624 for label, value in enumerate(hu)})
        torch.save(network.state_dict(), folder / name)


def write_totalsegmentator(folder):
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    trainers = ("nnUNetTrainerNoMirroring", "nnUNetTrainer_4000epochs_NoMirroring")
    sizes = {
        "n_stages": 2,
        "features_per_stage": [2, 2],
        "kernel_sizes": [[3] * 3] * 2,
        "strides": [[1] * 3, [2] * 3],
        "n_conv_per_stage": [1, 1],
        "n_conv_per_stage_decoder": [1],
        "conv_bias": True,
    }
    # In both datasets the lobes are 10 to 14. The classes after them are left out, for speed.
    densities = {0: BACKGROUND_HU} | {lobe + 9: hu for lobe, hu in LOBE_HU.items()}
    for dataset, trainer, mm in zip(models.DATASETS, trainers, (1.5, 3.0), strict=True):
        model = folder / dataset / f"{trainer}__nnUNetPlans__3d_fullres"
        (model / "fold_0").mkdir(parents=True)
        torch.manual_seed(0)
        network = PlainConvUNet(1, num_classes=15, conv_op=torch.nn.Conv3d, **sizes)
        _pass_on(network.encoder.stages[0][0].convs[0].conv, 0)
        _pass_on(network.decoder.stages[0].convs[0].conv, 2)
        _nearest(network.decoder.seg_layers[0], {k: hu / 1000 for k, hu in densities.items()})
        checkpoint = {
            "network_weights": network.state_dict(),
            "trainer_name": trainer,
            "init_args": {"configuration": "3d_fullres"},
        }
        torch.save(checkpoint, model / "fold_0/checkpoint_final.pth")
        labels = {"background": 0} | {f"organ {number}": number for number in range(1, 15)}
        about = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
        (model / "dataset.json").write_text(json.dumps(about))
        (model / "plans.json").write_text(json.dumps(_plans(dataset, mm, sizes)))


def _plans(dataset, mm, sizes):
    resampling = {}
    for kind in ("data", "seg", "probabilities"):
        resampling[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        resampling[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": 1}
    densities = {"mean": 0, "std": 1000, "percentile_00_5": -1024, "percentile_99_5": 1500}
    return {
        "dataset_name": dataset,
        "plans_name": "nnUNetPlans",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "image_reader_writer": "NibabelIOWithReorient",
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": densities},
        "configurations": {
            "3d_fullres": {
                "preprocessor_name": "DefaultPreprocessor",
                "patch_size": [64, 64, 64],
                "spacing": [mm] * 3,
                "normalization_schemes": ["CTNormalization"],
                "use_mask_for_norm": [False],
                **resampling,
                "architecture": {
                    "network_class_name": (
                        "dynamic_network_architectures.architectures.unet.PlainConvUNet"
                    ),
                    "arch_kwargs": {"conv_op": "torch.nn.modules.conv.Conv3d", **sizes},
                    "_kw_requires_import": ["conv_op"],
                },
            }
        },
    }


@torch.no_grad()
def _pass_on(convolution, channel):
    convolution.weight[0], convolution.bias[0] = 0, 0
    convolution.weight[(0, channel, *(size // 2 for size in convolution.kernel_size))] = 1


@torch.no_grad()
def _nearest(head, centres):
    head.weight.zero_()
    head.bias.fill_(-100)
    for label, centre in centres.items():
        head.weight[label, 0], head.bias[label] = 100 * centre, -50 * centre**2
