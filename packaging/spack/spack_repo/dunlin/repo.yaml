repo:
  namespace: dunlin
  api: v2.0
