//! The names of a GPU that do not depend on its ordinal.

use super::Platform;
use crate::api::device::Device;
use crate::backend::cuda;
use crate::threads;
use crate::types::description::GpuIdentity;
use crate::types::error::{Error, Result};
use crate::types::kind::PlatformKind;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum GpuId {
    /// A UUID or the start of one, in lower case, with its `gpu-` or `mig-`.
    Uuid(String),
    /// The domain, bus, device and function.
    Pci([u32; 4]),
}

impl GpuId {
    /// `None` if `name` has another form.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let id = ["cuda:", "gpu:"]
            .iter()
            .find_map(|family| name.strip_prefix(family));
        let id = id.unwrap_or(&name);
        match id.split_at_checked(4) {
            Some(("gpu-" | "mig-", digits)) if !digits.is_empty() && !digits.contains(':') => {
                Some(Self::Uuid(id.to_owned()))
            }
            _ => pci_address(id).map(Self::Pci),
        }
    }

    /// Opens the one GPU that has this id, and no other.
    pub(crate) async fn open(&self) -> Result<Device> {
        let platform = Platform::open(PlatformKind::Cuda).await?;
        let gpus = threads::call(cuda::identities).await?;
        platform.device(self.find_in(&gpus)?).await
    }

    fn find_in(&self, gpus: &[GpuIdentity]) -> Result<usize> {
        let found = Vec::from_iter((0..gpus.len()).filter(|&ordinal| self.fits(&gpus[ordinal])));
        let problem = match found[..] {
            [ordinal] => return Ok(ordinal),
            [] => "no GPU that this process can see has that id (see CUDA_VISIBLE_DEVICES)",
            _ => "the id fits several GPUs",
        };
        let describe = |(ordinal, gpu): (usize, &GpuIdentity)| {
            let address = gpu.pci_bus_id.as_deref().unwrap_or("no PCI address");
            format!("cuda:{ordinal} is {} at {address}", gpu.uuid)
        };
        let known = Vec::from_iter(gpus.iter().enumerate().map(describe));
        Err(Error::invalid(format!("{problem}; {}", known.join(", "))))
    }

    fn fits(&self, gpu: &GpuIdentity) -> bool {
        match self {
            Self::Uuid(start) => [&gpu.uuid, &gpu.card_uuid]
                .iter()
                .any(|uuid| uuid.to_ascii_lowercase().starts_with(start)),
            Self::Pci(address) => gpu.pci_bus_id.as_deref().and_then(pci_address) == Some(*address),
        }
    }
}

/// Reads `domain:bus:device.function`. `lspci` leaves the domain out, and `nvidia-smi` gives it
/// eight digits.
fn pci_address(text: &str) -> Option<[u32; 4]> {
    let (path, function) = text.split_once('.')?;
    let number = |part: &str| {
        u32::from_str_radix(part, 16)
            .ok()
            .filter(|_| !part.starts_with('+'))
    };
    match path
        .split(':')
        .chain([function])
        .map(number)
        .collect::<Option<Vec<_>>>()?[..]
    {
        [bus, device, function] => Some([0, bus, device, function]),
        [domain, bus, device, function] => Some([domain, bus, device, function]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_and_broken_addresses_are_no_ids() {
        for name in [
            "gpu",
            "gpu:1",
            "cuda:0",
            "gpu-",
            "3b:00",
            "3b.0",
            "0:0:3b:00.0",
            "3g:00.0",
            "é:é",
        ] {
            assert_eq!(GpuId::parse(name), None, "{name}");
        }
    }
}
