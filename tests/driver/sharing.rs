//! Memory that another library owns.

use evenkeel::{Array, Error, compile, s};

use crate::harness::{assert_values, vector};
use crate::simulator::gpu;

on_gpu! {
    fn shared_memory_never_parts_from_its_owner() {
        let device = gpu();
        let (owner, picks) = (vector(&device, &[1f32, 2., 3.]), vector(&device, &[0]));
        // SAFETY: the owner has those elements, and is read only on the same stream.
        let mut x = unsafe { Array::<f32>::from_device_ptr(&device, owner.device_ptr()?, [3], owner.clone())? };
        let (old, double) = (x.sum(..), compile(&owner, |x| x * 2.0)?);
        for write in [
            x.update(|x| x + 10.0),
            x.assign(s![0], 9.0),
            x.copy_from_slice(&[9.; 3]),
            x.scatter_add(0, &picks, 9.0),
            x.device_ptr_mut().map(drop),
            double.call_into(&vector(&device, &[9f32; 3]), &mut x),
        ] {
            assert!(matches!(write, Err(Error::Sharing { .. })), "{write:?}");
        }
        assert_values(&owner, &[1., 2., 3.]);
        assert_values(&old, &[6.]);

        drop(old);
        x.update(|x| x + x.sum(..))?;
        x.scatter_add(0, &picks, 0.5)?;
        assert_values(&owner, &[7.5, 8., 9.]);
    }
}
