"""The part of this kind that runs in the subject's process: the tokenizer types and their operations."""

from tokstress._kinds.tokenizers.compiled import Compiled
from tokstress._kinds.tokenizers.libraries import Mistral, SentencePiece, Tiktoken
from tokstress._kinds.tokenizers.operations import DecodeStream, Reload, ViaProcessor
from tokstress._kinds.tokenizers.tokenizer import Processor, Tokenizer

OPERATIONS = (DecodeStream(), Reload(), ViaProcessor())
SUBJECT_KINDS = (Tiktoken(), SentencePiece(), Mistral(), Compiled(), Processor(), Tokenizer())
