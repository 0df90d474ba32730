//! The presets for models and objects, each driven by its vendor's own clients under `postern run`.
#![cfg(test)]

mod anthropic;
mod gemini;
mod huggingface;
mod openai;
mod openrouter;
mod run;
mod s3;
mod stand_in;
