"""A model may ask for the type of a named size."""

import arctext
from tests.core.models import function

IMAGE = (2, "H", "W")


def test_a_named_size_has_the_type_of_an_integer():
    def asking(x):
        assert isinstance(int, type)
        return x * 2 if type(x.shape[2]) is int and type(x.shape[2] / 2) is float else x * 3

    assert arctext.describe(function(asking), input_size=IMAGE) == arctext.describe(
        function(lambda x: x * 2), input_size=IMAGE
    )
    assert "type" not in globals()
