"""The fields of Caffe's messages, by name, as BVLC Caffe and its common forks have them.

Only text is read through this table. Forks give one number to different fields, so numbers are not listed.
"""

from dataclasses import dataclass

# Each field is `name:kind`, then `*` if it repeats, or `=default`. A kind is u, i, f, b or s (unsigned, integer,
# float, boolean, string), `A|B` for an enum numbered from 0, a message, or `_` for what cannot change a result.
_WINDOW = "pad_h:u pad_w:u kernel_h:u kernel_w:u stride_h:u stride_w:u engine:_"
_FILLERS = "weight_filler:Filler bias_filler:Filler"
_POOL = "pool:MAX|AVE|STOCHASTIC"
_PHASE = "phase:TRAIN|TEST"
VOLUME_FIELDS = ("kernel_depth", "temporal_stride", "temporal_pad")
_VOLUME = "kernel_depth:u temporal_stride:u=1 temporal_pad:u"
_YOLO = "num_classes:u=20 confidence_threshold:f=0.01 nms_threshold:f=0.45 biases:f*"
_PARAMETERS = {
    "argmax": "out_max_val:b top_k:u=1 axis:i",
    "batch_norm": "use_global_stats:b=true moving_average_fraction:_ eps:f=1e-5 engine:_"
    " stats_batch_size:_ scale_bias:b scale_filler:Filler bias_filler:Filler",
    "bias": "axis:i=1 num_axes:i=1 filler:Filler",
    "bn": "bn_mode:LEARN|INFERENCE scale_filler:_ shift_filler:_"
    " eps:f=1e-5 frozen:b momentum:f slope_filler:Filler bias_filler:Filler engine:_",
    "clip": "min:f max:f",
    "concat": "concat_dim:u=1 axis:i=1",
    "continuation_indicator": "time_step:u batch_size:u",
    "convolution": f"num_output:u bias_term:b=true pad:u* kernel_size:u* group:u=1 stride:u* dilation:u* axis:i=1"
    f" force_nd_im2col:_ hole:u=1 hole_h:u=1 hole_w:u=1 {_WINDOW} {_VOLUME} {_FILLERS}",
    "convolution3d": f"num_output:u bias_term:b=true pad:u kernel_size:u stride:u=1 {_VOLUME} {_FILLERS}",
    "crop": "axis:i=2 offset:u*",
    "detection_output": "num_classes:u share_location:b=true background_label_id:i nms_param:Nms save_output_param:_"
    " code_type:NONE|CORNER|CENTER_SIZE|CORNER_SIZE=CORNER keep_top_k:i=-1 variance_encoded_in_target:b"
    " confidence_threshold:f=-inf visualize:_ visualize_threshold:_ save_file:_ clip:b normalized_bbox:b=true"
    " objectness_score:f=0.01",
    "dropout": "dropout_ratio:f=0.5 scale_train:b=true sample_weights_test:b engine:_",
    "dummy_data": "data_filler:Filler* num:u* channels:u* height:u* width:u* shape:Shape*",
    "eltwise": "operation:PROD|SUM|MAX=SUM coeff:f* stable_prod_grad:_",
    "elu": "alpha:f=1",
    "embed": f"num_output:u input_dim:u bias_term:b=true {_FILLERS}",
    "exp": "base:f=-1 scale:f=1 shift:f",
    "flatten": "axis:i=1 end_axis:i=-1",
    "inner_product": f"num_output:u bias_term:b=true axis:i=1 transpose:b {_FILLERS}",
    "input": "shape:Shape*",
    "interp": "height:i width:i zoom_factor:i=1 shrink_factor:i=1 pad_beg:i pad_end:i",
    "log": "base:f=-1 scale:f=1 shift:f",
    "lrn": "local_size:u=5 alpha:f=1 beta:f=0.75 norm_region:ACROSS_CHANNELS|WITHIN_CHANNEL k:f=1 engine:_",
    "lstm": f"num_output:u clipping_threshold:_ {_FILLERS}",
    "mvn": "normalize_variance:b=true across_channels:b eps:f=1e-9",
    "norm": "across_spatial:b=true scale_filler:Filler channel_shared:b=true eps:f=1e-10",
    "parameter": "shape:Shape",
    "permute": "order:u*",
    "pooling": f"{_POOL} kernel_size:u stride:u=1 pad:u global_pooling:b round_mode:CEIL|FLOOR ceil_mode:b=true"
    f" {_WINDOW} {_VOLUME}",
    "pooling3d": f"{_POOL} kernel_size:u stride:u=1 pad:u kernel_depth:u temporal_stride:u=1",
    "power": "power:f=1 scale:f=1 shift:f",
    "prelu": "filler:Filler channel_shared:b",
    "prior_box": "min_size:f* max_size:f* aspect_ratio:f* flip:b=true clip:b variance:f* img_size:u img_h:u img_w:u"
    " step:f step_h:f step_w:f offset:f=0.5",
    "psroi_pooling": "spatial_scale:f output_dim:i group_size:i",
    "python": "module:s layer:s param_str:s share_in_parallel:_",
    "recurrent": f"num_output:u debug_info:_ expose_hidden:b {_FILLERS}",
    "reduction": "operation:NONE|SUM|ASUM|SUMSQ|MEAN=SUM axis:i coeff:f=1",
    "relu": "negative_slope:f engine:_",
    "reorg": "stride:u reverse:b",
    "reshape": "shape:Shape axis:i num_axes:i=-1",
    "reverse": "axis:i",
    "roi_pooling": "pooled_h:u pooled_w:u spatial_scale:f=1",
    "scale": "axis:i=1 num_axes:i=1 filler:Filler bias_term:b bias_filler:Filler",
    "shuffle_channel": "group:u=1",
    "sigmoid": "engine:_",
    "slice": "slice_dim:u=1 slice_point:u* axis:i=1",
    "softmax": "engine:_ axis:i=1",
    "spp": f"pyramid_height:u {_POOL} engine:_",
    "swish": "beta:f=1",
    "tanh": "engine:_",
    "threshold": "threshold:f",
    "tile": "axis:i=1 tiles:i",
    "transpose": "dim:i*",
    "unpooling": "unpool:MAX|AVE|TILE kernel_size:_ stride:_ pad:_ unpool_size:u engine:_",
    "upsample": "scale:i scale_h:u scale_w:u upsample_h:u upsample_w:u pad_out_h:b pad_out_w:b",
    "yolo_detection_output": f"{_YOLO} num_box:u=5 side:_ coords:_ label_map_file:_",
    "yolov3_detection_output": f"{_YOLO} num_box:u=3 mask:u* mask_group_num:u=2 anchors_scale:u* gaussian_box:b",
}
_TRAINING = (
    "transform loss accuracy contrastive_loss data hdf5_data hdf5_output hinge_loss image_data infogain_loss"
    " memory_data window_data annotated_data multibox_loss detection_evaluate"
)
_LAYER = " ".join(
    [
        "name:s bottom:s* top:s* include:Rule* exclude:Rule* loss_weight:_ blobs:Blob*",
        *(f"{name}_param:{name}_param" for name in _PARAMETERS),
        *(f"{name}_param:_" for name in _TRAINING.split()),
    ]
)
V1_TYPES = (
    "NONE|ACCURACY|BNLL|CONCAT|CONVOLUTION|DATA|DROPOUT|EUCLIDEAN_LOSS|FLATTEN|HDF5_DATA|HDF5_OUTPUT|IM2COL|IMAGE_DATA"
    "|INFOGAIN_LOSS|INNER_PRODUCT|LRN|MULTINOMIAL_LOGISTIC_LOSS|POOLING|RELU|SIGMOID|SOFTMAX|SOFTMAX_LOSS|SPLIT|TANH"
    "|WINDOW_DATA|ELTWISE|POWER|SIGMOID_CROSS_ENTROPY_LOSS|HINGE_LOSS|MEMORY_DATA|ARGMAX|THRESHOLD|DUMMY_DATA|SLICE|MVN"
    "|ABSVAL|SILENCE|CONTRASTIVE_LOSS|EXP|DECONVOLUTION"
)
"""Forks add more, so any other name is taken too."""
_MESSAGES = {
    "Net": "name:s layer:Layer* layers:V1Layer* input:s* input_dim:i* input_shape:Shape* state:State"
    " force_backward:_ debug_info:_",
    "Layer": f"{_LAYER} type:s param:Param* {_PHASE}=TEST propagate_down:_",
    "V1Layer": f"{_LAYER} type:{V1_TYPES} layer:V0Layer param:s* blob_share_mode:STRICT|PERMISSIVE*"
    " blobs_lr:_ weight_decay:_",
    "V0Layer": f"name:s type:s num_output:u biasterm:b=true pad:u kernelsize:u group:u=1 stride:u=1 {_POOL} {_FILLERS}"
    " dropout_ratio:f local_size:u=5 alpha:f=1 beta:f=0.75 k:f=1 concat_dim:u=1 blobs:Blob* blobs_lr:_ weight_decay:_"
    " source:_ scale:_ meanfile:_ batchsize:_ cropsize:_ mirror:_ rand_skip:_",
    "Blob": "num:i channels:i height:i width:i shape:Shape data:f* double_data:f* diff:_ double_diff:_",
    "Shape": "dim:i*",
    "Param": "name:s share_mode:STRICT|PERMISSIVE lr_mult:_ decay_mult:_",
    "State": f"{_PHASE}=TEST level:i stage:s*",
    "Rule": f"{_PHASE} min_level:i max_level:i stage:s* not_stage:s*",
    "Filler": "type:s=constant value:f min:_ max:_ mean:_ std:_ sparse:_ variance_norm:_",
    "Nms": "nms_threshold:f=0.3 top_k:i=-1 eta:f=1",
} | {f"{name}_param": fields for name, fields in _PARAMETERS.items()}


@dataclass(frozen=True)
class Field:
    kind: str
    repeated: bool
    default: str

    @staticmethod
    def parse(text: str) -> "Field":
        kind, _, default = text.partition("=")
        return Field(kind.rstrip("*"), kind.endswith("*"), default)


def _parsed(fields: str) -> dict[str, Field]:
    pairs = (field.split(":") for field in fields.split())
    return {name: Field.parse(rest) for name, rest in pairs}


MESSAGES = {message: _parsed(fields) for message, fields in _MESSAGES.items()}
