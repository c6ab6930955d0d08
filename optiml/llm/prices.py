"""What a call costs: by the user's rates, or by the table that comes with genai-prices, which needs no network."""

import functools
from collections.abc import Callable

from optiml.llm.endpoint import Endpoint, Rates

Price = Callable[[int, int, int], float]  # dollars, from the tokens sent, those received, and the sent that were cached


def price_at(endpoint: Endpoint, *, by_name: bool) -> Price | None:
    """With `by_name`, a server that the table does not know, such as a proxy, is taken to charge the maker's price."""
    if endpoint.rates is not None:
        return functools.partial(_by_rates, endpoint.rates)
    for url in (endpoint.url, None) if by_name else (endpoint.url,):
        try:
            _listed(endpoint.model, url, 1, 1, 0)
        except LookupError:
            continue
        return functools.partial(_listed, endpoint.model, url)
    return None


def _by_rates(rates: Rates, sent: int, received: int, cached: int) -> float:
    return (sent * rates[0] + received * rates[1]) / 1e6


def _listed(model: str, url: str | None, sent: int, received: int, cached: int) -> float:
    import genai_prices

    usage = genai_prices.Usage(input_tokens=sent, output_tokens=received, cache_read_tokens=cached)
    return float(genai_prices.calc_price(usage, model, provider_api_url=url).total_price)
