"""Programs whose tokenizer sits inside a library's object: `python library_programs.py NAME [CURE]`.

A cure is a line of code, which is run straight after the object is made.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from programs import TEXT, beside

import tokstress  # noqa: F401 - for the cure


def classifier(cure):
    from transformers import pipeline

    pipe = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    exec(cure)
    beside(
        lambda: pipe(TEXT, truncation=True, max_length=8),  # line A
        lambda: pipe(TEXT),  # line B
    )


def retrieval(cure):
    from langchain_text_splitters import RecursiveCharacterTextSplitter
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    exec(cure)
    splitter = RecursiveCharacterTextSplitter.from_huggingface_tokenizer(
        model.tokenizer, chunk_size=8, chunk_overlap=0
    )
    beside(
        lambda: splitter.split_text(TEXT),  # line A
        lambda: model.encode([TEXT, "Rain."]),  # line B
    )


def chunker(cure):
    """Prints how many of its answers differ from the one that it gives alone."""
    from chonkie import SemanticChunker, SentenceTransformerEmbeddings

    embeddings = SentenceTransformerEmbeddings("sentence-transformers/all-MiniLM-L6-v2")
    chunker = SemanticChunker(embedding_model=embeddings, chunk_size=64)
    exec(cure)
    # Padding matters only to a batch of unequal sentences.
    text = " ".join(f"The boats come back {'and go out again ' * n}before the rain." for n in range(7))

    def chunks(_):
        try:
            return [(each.text, each.token_count) for each in chunker.chunk(text)]
        except (RuntimeError, ValueError) as error:
            return repr(error)

    alone = chunks(0)
    with ThreadPoolExecutor(4) as pool:
        print("wrong:", sum(each != alone for each in pool.map(chunks, range(24))))


if __name__ == "__main__":
    globals()[sys.argv[1]]("".join(sys.argv[2:]))
