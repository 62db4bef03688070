"""Real libraries' objects, as people share them."""

from importlib.resources import files
from types import SimpleNamespace

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def embedder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(EMBEDDER)


def reranker():
    from sentence_transformers import CrossEncoder

    return CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")


def classifier():
    from transformers import pipeline

    return pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


def retrieval():
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    model = embedder()
    splitter = RecursiveCharacterTextSplitter.from_huggingface_tokenizer(
        model.tokenizer, chunk_size=200, chunk_overlap=0
    )
    return SimpleNamespace(splitter=splitter, embedder=model)


def streamer():
    from transformers import TextIteratorStreamer

    from tokstress.scenarios import builtin_tokenizer

    return TextIteratorStreamer(builtin_tokenizer())


def mistral():
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.v3()


def tekken():
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.v3(is_tekken=True)


def sentencepiece():
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(files("mistral_common") / "data/tokenizer.model.v1"))


def tiktoken():
    """With the vocabulary that mistral-common ships, since tiktoken's own are downloads."""
    from tiktoken import Encoding

    inner = tekken().instruct_tokenizer.tokenizer._model
    ranks, special = inner._mergeable_ranks, {"<|endoftext|>": inner.n_vocab}
    return Encoding("tekken", pat_str=inner._pat_str, mergeable_ranks=ranks, special_tokens=special)
