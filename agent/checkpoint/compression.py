"""zstd, with a dictionary of what checkpoints have in common."""

import threading

import zstandard

from agent.errors import StorageError

# Part of the stored format: change one byte, and no existing checkpoint can be read.
_COMMON = (
    b"\xa7content\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0"
    b"\xa2id\xd9$\xa4type\xa4tool\xa4name\xactool_call_id\xa8artifact\xc0\xa6status\xa7success"
    b"\xa4type\xa2ai\xa4name\xc0\xa2id\xd9-lc_run--\xaatool_calls\x91\x84\xa4name\xa4args\xa2id"
    b"\xa4type\xa9tool_call\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0"
    b"\xacinput_tokens\xadoutput_tokens\xactotal_tokens\xabtoken_usage\xadfinish_reason\xa4stop"
    b"\xaamodel_name\xaemodel_provider\xa6openai\xb1completion_tokens\xadprompt_tokens"
    b"\xa8graph_id\xacassistant_id\xa9thread_id\xa6run_id\xa7user_id\xaacreated_by\xabrun_attempt"
    b"\xb1langgraph_version\xb5langgraph_api_version\xaelanggraph_plan\xaelanggraph_host"
    b"\xb1langgraph_api_url\xbdcounters_since_delta_snapshot\xaels_integration\xadlc_agent_name"
    b"langchain_create_agent\xaflanggraph.types\xa9Interrupt\xad__interrupt__\xaa__resume__"
    b"~__pregel_pull, ~__pregel_push, 0000000000\xae__pregel_tasks\xad__no_writes__"
    b"\xafbranch:to:model\xafbranch:to:tools\xafbranch:to:agentMiddleware.before_model"
    b"\xadpending_sends\x90\xa4null\xc4\x00\xa6source\xa5input"
    b"\x92\xa7msgpack\xc5\x06\x00\x85\xa1v\x04\xa2ts\xd9 2027-01-01T00:00:00.000000+00:00"
    b"\xb0channel_versions\x8d\xa8messages@\xa6cursor@\xa7summary@\xa9__start__@\xaebranch:to:gate@"
    b"\xb4branch:to:call_model@\xb8branch:to:model_returned@\xb7branch:to:extract_calls@"
    b"\xbfbranch:to:persist_pending_calls@\xb7branch:to:execute_tools@"
    b"\xd9&branch:to:append_function_call_outputs@\xb6branch:to:resume_model@"
    b"\xb3branch:to:summarize@\xadversions_seen\x8b\xa9__input__\x80\xa9__start__\x81\xa9__start__@"
    b"\xa4gate\x81\xaebranch:to:gate@\xaacall_model\x81\xb4branch:to:call_model@"
    b"\xaemodel_returned\x81\xb8branch:to:model_returned@"
    b"\xadextract_calls\x81\xb7branch:to:extract_calls@"
    b"\xb5persist_pending_calls\x81\xbfbranch:to:persist_pending_calls@"
    b"\xadexecute_tools\x81\xb7branch:to:execute_tools@"
    b"\xbcappend_function_call_outputs\x81\xd9&branch:to:append_function_call_outputs@"
    b"\xacresume_model\x81\xb6branch:to:resume_model@\xa9summarize\x81\xb3branch:to:summarize@"
    b"\xb0updated_channels\x92\xa6cursor\xa8messages\x92\xa7msgpack\xc4\x1d\x83\xa6source\xa4loop"
    b"\xa4step\xcc\x00\xa7parents\x80\x83\xa8messages\xdc\x00\x15\x01\x02\x01\x01\x01\x02\x01\x01"
    b"\xa7summary\xc4\x10\xa6cursor\x93\x00\xa7msgpack\xc4\x13"
).replace(b"@", b"\xd9 " + b"0" * 32)  # a channel's version
_DICTIONARY = zstandard.ZstdCompressionDict(_COMMON, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(dict_data=_DICTIONARY, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor(dict_data=_DICTIONARY)


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompress(data)
    except zstandard.ZstdError:
        raise StorageError("A checkpoint in the database is damaged.") from None
