"""Maximum-likelihood estimation of the day model, from diaries."""
