"""Both models as Gymnasium environments, for agents from other libraries."""
