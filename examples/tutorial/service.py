"""The server's work, kept apart from HTTP so that a test can build it."""

from transformers import AutoTokenizer


class TextService:
    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")

    def count(self, text):
        """Return the number of tokens in the text."""
        return len(self.tokenizer.encode(text))

    def preview(self, text):
        """Return the text's first eight tokens, as text."""
        ids = self.tokenizer.encode(text, truncation=True, max_length=8)
        return self.tokenizer.decode(ids)

    def stream(self, text):
        """Yield the text's first eight tokens one by one, as a chat server sends its answer."""
        ids = self.tokenizer.encode(text)[:8]
        self.sent = ""
        for end in range(1, len(ids) + 1):
            so_far = self.tokenizer.decode(ids[:end])
            piece, self.sent = so_far.removeprefix(self.sent), so_far
            yield piece
