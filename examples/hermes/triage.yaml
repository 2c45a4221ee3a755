# Its policy lets it reach no other site, so these tools could only fail.
agent:
  disabled_toolsets: [browser, web]
