import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from appliance.domain.usage import Price, Tokens
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings


def test_a_hosted_model_has_its_listed_price_and_window():
    model = connect(ModelSettings("gpt-4o-mini"))
    assert model.price(1000) == Price(0.15, 0.6, 0.075)
    assert model.profile.context_window == 128_000


def test_every_prompt_size_costs_what_the_price_package_calculates():
    tiered = 0
    for vendor in (provider for provider in providers if provider.id in ("openai", "anthropic")):
        for name in (listing.id for listing in vendor.models):
            model = connect(ModelSettings(name, vendor.id))
            tiered += model.price(1) != model.price(900_000)
            for size in (100_000, 200_000, 200_001, 900_000) if model.price(1) else ():
                expected = calc_price(Usage(input_tokens=size, output_tokens=50), name, provider_id=vendor.id)
                price = model.price(size)
                if not expected.model_price.requests_kcount:
                    assert price.cost(Tokens(size, 50)) == pytest.approx(float(expected.total_price)), name
    assert tiered


@pytest.mark.parametrize(
    ("name", "base_url"),
    [("gpt-4o", "localhost:8080"), ("gpt-4o", "https://llm.example.com/v1"), ("no-such-model", None)],
)
def test_an_unlisted_model_or_host_is_unknown(name, base_url):
    model = connect(ModelSettings(name, base_url=base_url))
    assert (model.price(1), model.profile.context_window) == (None, None)


def test_settings_override_the_catalog():
    model = connect(ModelSettings("gpt-4o", price=Price(0, 0), context_window=999, max_output_tokens=9))
    assert (model.price(1), model.profile.context_window, model.profile.max_output_tokens) == (
        Price(0, 0),
        999,
        9,
    )


@pytest.mark.parametrize(
    ("name", "window", "limit"),
    [
        ("gpt-4", None, 2048),
        ("gpt-4-turbo", None, 4096),
        ("gpt-4o", None, 16384),
        ("claude-3-haiku", None, 4096),
        ("claude-sonnet-4-5", None, 16384),
        ("smol", None, 4096),
        ("smol", 4096, 1024),
    ],
)
def test_the_default_output_limit_fits_the_model(name, window, limit):
    assert connect(ModelSettings(name, context_window=window)).profile.max_output_tokens == limit
