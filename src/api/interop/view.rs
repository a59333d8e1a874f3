//! Buffers in the form that cudarc's safe calls take. Using one on the lent stream calls no driver.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};

use crate::backend::cuda::LentStream;

/// A buffer that cudarc may read: a [`DevicePtr`], and an argument for its launch builder.
/// [`CudaScope::view`](crate::CudaScope::view) makes one.
///
/// A view is meant for the lent stream. It may also reach a call on another stream as a
/// `DevicePtr`, for example through a cuBLAS handle that was not moved over. The view then keeps
/// the order by blocking: the call first waits for the lent stream, and then for its own work. In a
/// graph's closure that is not possible, and a view must not reach another stream.
#[derive(Debug)]
pub struct BufferView<'a, T> {
    lent: &'a LentStream,
    address: u64,
    len: usize,
    element: PhantomData<fn() -> T>,
}

/// A [`BufferView`] that cudarc may also write, as a [`DevicePtrMut`].
/// [`CudaScope::view_mut`](crate::CudaScope::view_mut) makes one.
#[derive(Debug)]
pub struct BufferViewMut<'a, T>(BufferView<'a, T>);

impl<'a, T> BufferView<'a, T> {
    pub(super) fn new(lent: &'a LentStream, address: u64, len: usize) -> Self {
        Self {
            lent,
            address,
            len,
            element: PhantomData,
        }
    }
}

impl<'a, T> BufferViewMut<'a, T> {
    pub(super) fn new(view: BufferView<'a, T>) -> Self {
        Self(view)
    }
}

impl<T> DeviceSlice<T> for BufferView<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.lent.stream()
    }
}

impl<T> DeviceSlice<T> for BufferViewMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.lent.stream()
    }
}

impl<T> DevicePtr<T> for BufferView<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        (self.address, self.lent.order_call_on(stream))
    }
}

impl<T> DevicePtr<T> for BufferViewMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for BufferViewMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.device_ptr(stream)
    }
}

// SAFETY: the kernel gets the address, which stays in place for as long as the builder lives.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b BufferView<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b BufferView<'_, T>) -> &mut Self {
        self.arg(&view.address)
    }
}

// SAFETY: likewise.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut BufferViewMut<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b mut BufferViewMut<'_, T>) -> &mut Self {
        self.arg(&view.0.address)
    }
}
