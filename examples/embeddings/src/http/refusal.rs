//! An error, in the form that OpenAI's clients read.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stream_executor::ErrorKind;

#[derive(Debug)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    message: String,
    /// The field of the request that is at fault.
    param: Option<&'static str>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
            param: None,
        }
    }

    pub(super) fn invalid(param: &'static str, message: impl ToString) -> Self {
        Self {
            param: Some(param),
            ..Self::new(StatusCode::BAD_REQUEST, message)
        }
    }

    pub(super) fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<stream_executor::Error> for Refusal {
    fn from(error: stream_executor::Error) -> Self {
        match error.kind() {
            ErrorKind::DeviceLost | ErrorKind::Shutdown => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
            }
            _ => Self::internal(error),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        let error =
            json!({ "message": self.message, "type": kind, "param": self.param, "code": null });
        let body = json!({ "error": error }).to_string();
        (
            self.status,
            [(header::CONTENT_TYPE, "application/json")],
            body,
        )
            .into_response()
    }
}
