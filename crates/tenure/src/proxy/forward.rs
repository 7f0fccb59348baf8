//! One request: from its host to a route, to the service, and back. Bodies are streamed.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::HeaderValue;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tenure_core::model::route::Host;
use tenure_sys::log::LogFailure;
use tokio::time::Sleep;

use super::client::ActiveRequest;
use super::pages::{self, Page};
use super::upstream::{Link, Upstream};
use super::{Proxy, front_page, headers};

/// The longest pause in a request's body.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) async fn answer(proxy: Arc<Proxy>, request: Request<Incoming>, active: ActiveRequest) -> Response<Download> {
    proxy.asked.store(true, Relaxed);
    let routed = route(&proxy, request, &active).await;
    active.interim_sent().await;
    match routed {
        Ok(response) => response.map(|source| Download { source, _active: active }),
        Err(page) => page.into_response().map(|html| Download { source: Source::Page(Some(html)), _active: active }),
    }
}

/// The error is a page that the proxy itself answers with, which includes its front page.
async fn route(
    proxy: &Arc<Proxy>,
    mut request: Request<Incoming>,
    active: &ActiveRequest,
) -> Result<Response<Source>, Page> {
    if request.method() == Method::CONNECT {
        return Err(pages::foreign_host());
    }
    let host = headers::host(&request).ok_or_else(|| pages::malformed("A request needs one Host header."))?;
    let upstream = match Host::parse(host.to_str().unwrap_or_default(), proxy.port) {
        Host::Label(label) => proxy.upstream(label).ok_or_else(|| pages::unknown_host(proxy.port))?,
        Host::InStack(name) => {
            proxy.upstream(name).ok_or_else(|| pages::unknown_in_stack(&proxy.routes, proxy.port, name))?
        }
        Host::Foreign => return Err(pages::foreign_host()),
        Host::FrontPage if request.uri().path() != "/" => return Err(pages::unknown_host(proxy.port)),
        Host::FrontPage => return Err(front_page::make(proxy.routes.clone(), proxy.port).await),
    };
    if request.uri().authority().is_some() {
        *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    }
    // A client of HTTP/1.0 would take an interim response for the final one.
    let takes_interim = request.version() == Version::HTTP_11;
    *request.version_mut() = Version::HTTP_11;
    let wants_upgrade = headers::prepare_request(request.headers_mut(), &host);
    let upgrade = if wants_upgrade { Some(hyper::upgrade::on(&mut request)) } else { None };

    let request = request.map(|body| Upload { body: (!body.is_end_stream()).then_some(body), pause: None });
    let (mut response, link) = exchange(proxy, &upstream, request, active, takes_interim).await?;
    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switched && let Some(client) = upgrade {
        tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response)));
    }
    finish_head(&mut response, &link, &host);
    Ok(response.map(|body| Source::Service { body, link: Some(link), upstream }))
}

fn finish_head(response: &mut Response<Incoming>, link: &Link, host: &HeaderValue) {
    *response.version_mut() = Version::HTTP_11;
    let status = response.status();
    headers::prepare_response(response.headers_mut(), status, &link.marker);
    headers::keep_locations_here(response.headers_mut(), link.address, host);
}

async fn exchange(
    proxy: &Proxy,
    upstream: &Arc<Upstream>,
    mut request: Request<Upload>,
    active: &ActiveRequest,
    takes_interim: bool,
) -> Result<(Response<Incoming>, Link), Page> {
    let mut idle = upstream.take_idle();
    loop {
        let is_reused = idle.is_some();
        let mut link = match idle.take() {
            Some(link) => link,
            // The future is boxed, so that a request on a reused connection does not carry its large state.
            None => Box::pin(upstream.connect())
                .await
                .map_err(|error| pages::refusal(&proxy.routes, proxy.port, &upstream.route, error))?,
        };
        // The service may be closing a connection just as it is reused.
        let may_retry = is_reused && request.method().is_idempotent() && request.body().body.is_none();
        let retry_copy = if may_retry { Some(without_body(&request)) } else { None };
        if takes_interim {
            active.pass_on_interim(&mut request);
        }
        active.goes_to(&link.sending_half);
        let number = upstream.count_request();
        match link.sender.try_send_request(request).await {
            Ok(response) => {
                upstream.write_count(number);
                return Ok((response, link));
            }
            Err(mut failure) => {
                // If the client's close was passed on, the service has closed in answer to it, and has had the request.
                let retry_copy = if active.has_client_closed() { None } else { retry_copy };
                match failure.take_message().or(retry_copy) {
                    Some(again) if is_reused => request = again,
                    _ => return Err(describe(proxy, upstream, failure.error())),
                }
            }
        }
    }
}

fn without_body(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload { body: None, pause: None });
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn describe(proxy: &Proxy, upstream: &Upstream, error: &hyper::Error) -> Page {
    match error.source().and_then(|cause| cause.downcast_ref()) {
        Some(UploadError::Stalled) => pages::stalled(),
        Some(UploadError::Broken(_)) => pages::malformed("The request's body is malformed or cut short."),
        None => pages::no_answer(proxy.port, &upstream.route, error),
    }
}

async fn tunnel(client: OnUpgrade, service: OnUpgrade) {
    if let (Ok(client), Ok(service)) = (client.await, service.await) {
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(service)).await.log_failure();
    }
}

/// A request's body, which fails if the client stalls.
pub(super) struct Upload {
    body: Option<Incoming>,
    pause: Option<Pin<Box<Sleep>>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UploadError {
    #[error("the client stopped sending")]
    Stalled,
    #[error(transparent)]
    Broken(hyper::Error),
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            self.pause = None;
            return Poll::Ready(frame.map(|frame| frame.map_err(UploadError::Broken)));
        }
        ready!(self.pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(UPLOAD_TIMEOUT))).as_mut().poll(cx));
        Poll::Ready(Some(Err(UploadError::Stalled)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

/// A response's body. Its end frees the connections on both sides for another request.
pub(super) struct Download {
    source: Source,
    _active: ActiveRequest,
}

enum Source {
    Service { body: Incoming, link: Option<Link>, upstream: Arc<Upstream> },
    Page(Option<Bytes>),
}

impl Drop for Source {
    fn drop(&mut self) {
        // A connection with part of a body unread never becomes ready, and so is never taken again.
        if let Self::Service { link, upstream, .. } = self
            && let Some(link) = link.take()
        {
            upstream.give_back(link);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.source {
            Source::Service { body, .. } => Pin::new(body).poll_frame(cx),
            Source::Page(html) => Poll::Ready(html.take().map(|html| Ok(Frame::data(html)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service { body, .. } => body.is_end_stream(),
            Source::Page(html) => html.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service { body, .. } => body.size_hint(),
            Source::Page(html) => SizeHint::with_exact(html.as_ref().map_or(0, |html| html.len() as u64)),
        }
    }
}
