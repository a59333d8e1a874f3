//! The links between ranks in one process.
//!
//! A rank that gets a message may send many, so to deliver each within its send would recurse as deep as
//! there are ranks. All go through one queue instead, which one sender at a time empties.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::clock::Clock;
use super::mesh::{Link, Mesh, Urgency};
use super::message::Message;
use crate::threads::{caught, lock};

#[derive(Default)]
struct Post {
    /// Each has its receiver and its sender. With no message, it is the end of their link.
    letters: VecDeque<(Weak<Mesh>, usize, Option<Message>)>,
    is_delivering: bool,
}

struct DirectLink {
    post: Arc<Mutex<Post>>,
    from: usize,
    to: Weak<Mesh>,
}

/// The meshes of `size` ranks, linked to each other.
pub(super) fn meshes(size: usize, clock: &Clock) -> Vec<Arc<Mesh>> {
    let meshes = Vec::from_iter((0..size).map(|rank| Mesh::new(rank, size, clock.clone())));
    let post = Arc::<Mutex<Post>>::default();
    for mesh in &meshes {
        for other in meshes.iter().filter(|other| other.rank != mesh.rank) {
            let (post, from, to) = (post.clone(), mesh.rank, Arc::downgrade(other));
            mesh.connect(other.rank, Box::new(DirectLink { post, from, to }));
        }
    }
    meshes
}

impl DirectLink {
    fn post(&self, message: Option<Message>) {
        let mut post = lock(&self.post);
        post.letters
            .push_back((self.to.clone(), self.from, message));
        if std::mem::replace(&mut post.is_delivering, true) {
            return;
        }
        while let Some((to, from, message)) = post.letters.pop_front() {
            drop(post);
            let _ = caught(|| match (to.upgrade(), message) {
                (Some(mesh), Some(message)) => mesh.receive(from, message),
                (Some(mesh), None) => mesh.lose(from),
                (None, _) => {}
            });
            post = lock(&self.post);
        }
        post.is_delivering = false;
    }
}

impl Link for DirectLink {
    fn send(&self, message: Message, _: Urgency) {
        self.post(Some(message));
    }
}

impl Drop for DirectLink {
    fn drop(&mut self) {
        self.post(None);
    }
}
