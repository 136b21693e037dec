"""The API's exceptions, their HTTP statuses, and the problem document that reports them."""
