"""Third parties' engines, each built from the tokenizer.json of gpt2."""

from huggingface_hub import hf_hub_download


def _file():
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


def fastokens():
    import fastokens

    return fastokens.Tokenizer.from_file(_file())


def tokie():
    import tokie

    return tokie.Tokenizer.from_json(_file())


def gigatoken():
    import gigatoken

    return gigatoken.Tokenizer(_file())


def gigatoken_as_hf():
    return gigatoken().as_hf()


def fastokens_in_transformers():
    import fastokens
    from transformers import AutoTokenizer

    fastokens.patch_transformers()
    return AutoTokenizer.from_pretrained("openai-community/gpt2")
