"""The protobuf messages of a ProgramDesc file, built at import so that nobody needs `protoc`."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# A field is `number name:type`, with `!` for required and `*` for repeated. Enums are read as their numbers, so that a
# value from a later Paddle reaches our own error message.
_MESSAGES = {
    "ProgramDesc": "1 blocks:BlockDesc*, 4 version:Version, 5 op_version_map:OpVersionMap",
    "Version": "1 version:int64",
    "OpVersionMap": "1 pair:OpVersionPair*",
    "OpVersionPair": "1 op_name:string!, 2 op_version:OpVersion!",
    "OpVersion": "1 version:int32!",
    "BlockDesc": "1 idx:int32!, 2 parent_idx:int32!, 3 vars:VarDesc*, 4 ops:OpDesc*, 5 forward_block_idx:int32",
    "OpDesc": "1 inputs:OpSlot*, 2 outputs:OpSlot*, 3 type:string!, 4 attrs:OpAttr*, 5 is_target:bool",
    "OpSlot": "1 parameter:string!, 2 arguments:string*",
    "OpAttr": """1 name:string!, 2 type:int32!, 3 i:int32, 4 f:float, 5 s:string, 6 ints:int32*, 7 floats:float*,
        8 strings:string*, 10 b:bool, 11 bools:bool*, 12 block_idx:int32, 13 l:int64, 14 blocks_idx:int32*,
        15 longs:int64*, 16 float64s:double*, 17 var_name:string, 18 vars_name:string*, 19 float64:double,
        20 scalar:Scalar, 21 scalars:Scalar*""",
    "Scalar": "1 type:int32!, 2 b:bool, 3 i:int64, 4 r:double, 5 c:Complex",
    "Complex": "1 r:double!, 2 i:double!",
    "VarDesc": """1 name:string!, 2 type:VarType!, 3 persistable:bool, 4 need_check_feed:bool, 5 is_parameter:bool,
        6 stop_gradient:bool, 7 attrs:VarAttr*""",
    "VarAttr": "1 name:string!, 2 type:int32!, 3 i:int32, 4 s:string, 5 ints:int32*",
    "VarType": "1 type:int32!, 2 selected_rows:TensorDesc, 3 dense_tensor:DenseDesc, 4 tensor_array:DenseDesc",
    "DenseDesc": "1 tensor:TensorDesc!, 2 lod_level:int32",
    "TensorDesc": "1 data_type:int32!, 2 dims:int64*",
}

DENSE_TENSOR, FEED_MINIBATCH, FETCH_LIST, STEP_SCOPES, TENSOR_ARRAY = 7, 9, 10, 11, 13  # Kinds of variable.


def _build() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    labels = {"!": kinds.LABEL_REQUIRED, "*": kinds.LABEL_REPEATED}
    file = descriptor_pb2.FileDescriptorProto(name="paddlejax.proto", package="paddlejax", syntax="proto2")
    for title, fields in _MESSAGES.items():
        message = file.message_type.add(name=title)
        for text in fields.split(","):
            number, name, spelling = text.replace(":", " ").split()
            field = message.field.add(name=name, number=int(number))
            field.label, kind = labels.get(spelling[-1], kinds.LABEL_OPTIONAL), spelling.rstrip("!*")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".paddlejax.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file])
    return {name: classes[f"paddlejax.{name}"] for name in _MESSAGES}


_CLASSES = _build()
ProgramDesc = _CLASSES["ProgramDesc"]
OpAttr = _CLASSES["OpAttr"]
VarAttr = _CLASSES["VarAttr"]
ScalarProto = _CLASSES["Scalar"]
TensorDesc = _CLASSES["TensorDesc"]
