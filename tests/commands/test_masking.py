import base64
import json
from itertools import pairwise
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st

from ci_service.sandboxes.masking import Masker, Secrets

_secrets = st.text(st.characters(codec="utf-8", exclude_characters="\0*"), min_size=8, max_size=200).filter(
    lambda text: len(text.strip()) >= 8
)
_cuts = st.lists(st.integers(0, 400))


def masked(secrets, data, cuts=()):
    masker, edges = Masker(Secrets(secrets)), [0, *sorted(cuts), None]
    return b"".join(masker.feed(data[start:end]) for start, end in pairwise(edges)) + masker.finish()


@given(st.lists(st.text("ab", min_size=1, max_size=6), min_size=1), st.text("abc", max_size=60), _cuts)
def test_no_secret_is_left_however_the_stream_is_cut(secrets, text, cuts):
    output = masked(secrets, text.encode(), cuts)
    assert output == masked(secrets, text.encode())
    assert not any(secret.encode() in output for secret in secrets)
    assert output.count(b"c") == text.count("c")


@given(_secrets, st.sampled_from([str, quote, quote_plus, lambda text: json.dumps(text)[1:-1]]), _cuts)
def test_common_encodings_are_masked(secret, encode, cuts):
    assert masked([secret], b"\0" + encode(secret).encode() + b"\0", cuts) == b"\0***\0"


@given(_secrets, st.binary(max_size=5), st.binary(max_size=5))
def test_a_secret_inside_longer_base64_is_masked(secret, before, after):
    output = masked([secret], base64.b64encode(before + secret.encode() + after))
    assert len(output.replace(b"*", b"")) <= (len(before) + len(after)) * 4 // 3 + 6


def test_wrapped_base64_is_masked():
    secret = "".join(map(str, range(100)))
    assert masked([secret], base64.encodebytes(secret.encode() + b"\n")) == b"***\n"


def test_each_line_of_a_document_is_masked_but_not_its_braces():
    secret = '{\r\n  "key": "s3cr3t-value"\r\n}'
    assert masked([secret], b'> "key": "s3cr3t-value"\nif (x) {\n}\n') == b"> ***\nif (x) {\n}\n"


def test_only_what_may_begin_a_secret_is_held_back():
    masker = Masker(Secrets(["password"]))
    assert [masker.feed(b"step 1 pa"), masker.feed(b"rt\n")] == [b"step 1 ", b"part\n"]


def test_no_piece_of_a_secret_shows_around_a_cut_in_the_log():
    masker = Masker(Secrets(["password"]))
    before = masker.feed(b"a pass")
    masker.skip()
    assert before + masker.feed(b"word" + b"." * 30).strip(b".") == b"a "


@given(_cuts)
def test_a_secret_that_overlaps_one_of_many_nested_ones_is_masked_whole(cuts):
    nested = ["a" * length for length in range(4, 40)]
    assert b"b" not in masked([*nested, "aabbbbbb"], b"a" * 20 + b"bbbbbb" + b"." * 200, cuts)
