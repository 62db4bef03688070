"""What the harness needs beside a tokenizer: how to recognise one, and the operations on it."""

from tokstress._kinds.tokenizers.compiled import Compiled
from tokstress._kinds.tokenizers.libraries import Mistral, SentencePiece, Tiktoken
from tokstress._kinds.tokenizers.operations import DecodeStream, Reload, ViaProcessor
from tokstress._kinds.tokenizers.tokenizer import Processor, Tokenizer

OPERATIONS = (DecodeStream(), Reload(), ViaProcessor())
SUBJECT_KINDS = (Tiktoken(), SentencePiece(), Mistral(), Compiled(), Processor(), Tokenizer())
