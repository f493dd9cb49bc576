"""Compiles .proto files with the real protoc."""

from pathlib import Path

import google.type.date_pb2
import grpc_tools.protoc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

INCLUDES = [Path(grpc_tools.__file__).parent / "_proto", Path(google.type.date_pb2.__file__).parents[2]]


def compiled(folder, texts):
    """The path of a descriptor set for the last of these files, and a function from a full name to a message class."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    path, includes = folder / "events.desc", [f"-I{include}" for include in (folder, *INCLUDES)]
    assert not grpc_tools.protoc.main(["protoc", *includes, "--include_imports", f"-o{path}", [*texts][-1]])
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
        pool.Add(file)
    return str(path), lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
