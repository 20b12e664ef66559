"""The API described for tools: OpenAPI for its routes, and AsyncAPI for its streams."""
