"""Sort short texts into topics, and show the words that decide."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from dualsvm import LinearSVC

TEXTS = {
    "billing": ["I was charged twice", "please refund the invoice", "my card was charged the wrong amount"],
    "delivery": ["the parcel never arrived", "where is my parcel", "the courier arrived two days late"],
    "login": ["I forgot my password", "the password reset link is broken", "my account is locked"],
}
texts, topics = zip(*((text, topic) for topic, own in TEXTS.items() for text in own), strict=True)

pipeline = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(texts, topics)
words, model = pipeline[0].get_feature_names_out(), pipeline[-1]

print(model.certificate_)
for topic, weights in zip(model.classes_, model.coef_, strict=True):
    print(f"{topic}: {', '.join(words[weights.argsort()[::-1][:3]])}")

new = ["why was I charged again", "my parcel is late", "reset my password"]
predicted = pipeline.predict(new)
for text, topic in zip(new, predicted, strict=True):
    print(f"{text!r} -> {topic}")
